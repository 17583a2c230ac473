"""The routes that give results: MONAI Label's `/infer`, with the same arguments, and each result's own address."""

import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, BackgroundTasks, Form, HTTPException, Response, UploadFile
from fastapi.responses import HTMLResponse, JSONResponse
from monailabel.endpoints.infer import send_response
from monailabel.interfaces.utils.app import app_instance

from dcmm_monai.deploy.label import SEVERAL
from dcmm_monai.deploy.label.checks import json_object
from dcmm_monai.deploy.label.results import GIVEN, KEPT, RecentResults, Result, given, stamp
from dcmm_monai.deploy.label.studies import instance_file
from dcmm_monai.errors import UserError

# Every route is `async`, as MONAI Label's are: they then run one at a time, and the datastore needs no lock.
router, recent = APIRouter(), RecentResults()


@router.post("/infer/{model}")
async def infer(
    tasks: BackgroundTasks,
    model: str,
    image: str = "",
    session_id: str = "",
    params: Annotated[str, Form()] = "{}",
    file: UploadFile | None = None,
    output: Literal["json", "image", "all"] = "all",
) -> Response:
    app, request = app_instance(), json_object(params, "params")
    if model not in app.models:
        raise UserError(f"There is no model {model!r}, only {' and '.join(app.models)}.")
    if output == "image" and not app.models[model].masked:
        raise UserError(f"{model} draws nothing: ask for output=json.")
    upload = tempfile.TemporaryDirectory() if file and not session_id else None
    try:
        source = _saved(file, Path(upload.name)) if file and upload else _named(app, image, session_id)
        images = [source] if app.marked else _pictures(app, source, request)
        before = list(map(stamp, images))
        mask, answers = app.models[model](request | {"images": list(map(str, images))})
    except Exception:
        if upload:
            upload.cleanup()
        raise
    if not upload and not session_id:
        if app.marked and answers["results"]:
            app.datastore().update_image_info(image, dict.fromkeys(GIVEN) | given(request))
        if mask and answers["results"] and request.get("save_label") is True:
            app.datastore().save_label(image, mask, "original", {"model": model, "params": answers})
    key = recent.keep(Result(images, before, given(request), answers, upload))
    answers["case_page"] = f"/results/{key}/page"
    reply = send_response(None, {"file": mask, "params": answers}, output, tasks)
    response = reply if isinstance(reply, Response) else JSONResponse(reply)
    response.headers["Link"] = f'</results/{key}>; rel="describedby"'  # OHIF asks for the mask alone
    return response


@router.get("/results/{key}")
async def answers_of(key: str) -> dict[str, Any]:
    return _kept(key).answers


@router.get("/results/{key}/page")
async def case_page(key: str) -> HTMLResponse:
    if list(map(stamp, (result := _kept(key)).images)) != result.stamp:
        raise HTTPException(410, "The image has changed or gone since this result. Run the model again.")
    return HTMLResponse(app_instance().worker.ask("page", images=list(map(str, result.images)), given=result.given))


def _kept(key: str) -> Result:
    if key not in recent:
        raise HTTPException(404, f"The server keeps its last {KEPT} results, and not this one. Run the model again.")
    return recent[key]


def _saved(file: UploadFile, folder: Path) -> Path:
    name = Path(file.filename or "").name[-60:].lstrip(".") or "upload.nii.gz"
    with (folder / name).open("wb") as target:
        shutil.copyfileobj(file.file, target)
    return folder / name


def _named(app: Any, image: str, session_id: str) -> Path:
    if session_id:
        if not (session := app.sessions().get_session(session_id)):
            raise UserError(f"There is no session {session_id!r}. It may have expired: upload the image again.")
        return Path(session.image)
    if not image:
        raise UserError("Name an image with ?image=ID, or upload one as the form's field file.")
    return app.datastore().source(image)


def _pictures(app: Any, source: Path, request: dict[str, Any]) -> list[Path]:
    """The case's. Several are a list of `instance`s of the series, or the `others` of the studies."""
    instance, others = request.get("instance"), request.get("others") or []
    instances = instance if isinstance(instance, list) and instance else [instance]
    if not isinstance(others, list):
        raise UserError('others must be a list of images, such as ["left_mlo"]')
    pictures = [_one_picture(source, each) for each in instances]
    pictures += [_one_picture(_named(app, str(name), ""), None) for name in others]
    if len(pictures := list(dict.fromkeys(pictures))) > 1 and app.kind != SEVERAL:
        raise UserError(f"This model scores one image at a time, and not {len(pictures)} together.")
    return pictures


def _one_picture(series: Path, instance: object) -> Path:
    if not series.is_dir():
        return series
    files = {file.name: file for file in sorted(series.iterdir())}
    if instance is None and len(files) == 1:
        return files.popitem()[1]
    if (name := instance_file(str(instance))) not in files:
        choices = ", ".join(name.removesuffix(".dcm") for name in list(files)[:8])
        raise UserError(f'{series.name}: holds {len(files)} images. Set "instance" in params to one of them: {choices}')
    return files[name]
