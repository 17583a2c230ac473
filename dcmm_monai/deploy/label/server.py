"""The routes of MONAI Label that its viewers use, closed to web pages from elsewhere, and with every error's cause."""

import re
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

import requests
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from monailabel.app import lifespan
from monailabel.config import settings
from monailabel.endpoints import activelearning, datastore, info, logs, session, train
from monailabel.interfaces.exception import MONAILabelException

from dcmm_monai.deploy.label import inference, ohif
from dcmm_monai.deploy.label.checks import check_form, check_training
from dcmm_monai.errors import UserError, first_line, machine_fault

_THIS_MACHINE = r"(?i)(https?://)?(127\.0\.0\.1|localhost)(:\d+)?"
_POLICY = (  # OHIF compiles code and starts workers. No page may reach another server.
    "default-src 'self' data: blob:; script-src 'self' blob: 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; base-uri 'self'; form-action 'self'; frame-ancestors 'self'"
)
_SCRATCH = re.compile(re.escape(tempfile.gettempdir()) + r"[/\\](sessions[/\\])?([\w-]+[/\\])?")

# MONAI Label's pages about its routes and its log load scripts from other sites, so they are left out.
app = FastAPI(title="MONAI Label", lifespan=lifespan, docs_url=None, redoc_url=None)
for module in (info, inference, activelearning, session, ohif):
    app.include_router(module.router)
app.include_router(datastore.router, dependencies=[Depends(check_form)])
app.include_router(train.router, dependencies=[Depends(check_training)])
app.add_middleware(
    CORSMiddleware, allow_origin_regex=_THIS_MACHINE, allow_credentials=True, allow_methods=["*"], allow_headers=["*"]
)


@app.get("/logs/")
def log(lines: int = 300) -> Response:
    return logs.get_logs(str(Path(settings.MONAI_LABEL_APP_DIR, "logs", "app.log")), lines, False, True, 0)


@app.middleware("http")
async def only_this_machine(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    """Any page open in the user's browser could else read the images."""
    if not all(re.fullmatch(_THIS_MACHINE, request.headers.get(name, "localhost")) for name in ("host", "origin")):
        return _refusal(403, "This server answers only to 127.0.0.1 and localhost.")
    response = await answer(request)
    response.headers.setdefault("Content-Security-Policy", _POLICY)
    return response


@app.exception_handler(UserError)
@app.exception_handler(MONAILabelException)
@app.exception_handler(shutil.ReadError)  # a session's file that is to be unpacked
def bad_input(request: Request, error: Exception) -> Response:
    if machine_fault(error):
        return fault(request, error)
    return _refusal(400, error.msg if isinstance(error, MONAILabelException) else str(error))


@app.exception_handler(RequestValidationError)
def bad_arguments(request: Request, error: RequestValidationError) -> Response:
    causes = [f"{' '.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
    if any(each["type"] == "dict_type" for each in error.errors()):
        causes.append("send one JSON object, with Content-Type: application/json")
    return _refusal(400, "; ".join(causes))


@app.exception_handler(requests.RequestException)
def archive_failed(request: Request, error: requests.RequestException) -> Response:
    cause = "no answer" if error.response is None else f"status {error.response.status_code} {error.response.reason}"
    return _refusal(502, f"The DICOMweb archive gave {cause}. Check that it runs, and the address given to start.py.")


@app.exception_handler(Exception)
def fault(request: Request, error: Exception) -> Response:
    return _refusal(500, f"The server failed ({machine_fault(error) or first_line(error)}). Its log is at /logs/.")


def _refusal(status: int, cause: str) -> Response:
    """Files are named as the user knows them, without the folder in which the server holds them."""
    return JSONResponse({"detail": _SCRATCH.sub("", cause)}, status)
