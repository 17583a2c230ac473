"""The OHIF that MONAI Label ships, with our panel and nothing from other sites, and its way to the archive."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from monailabel.endpoints import ohif
from monailabel.interfaces.utils.app import app_instance

from dcmm_monai.deploy.label.studies import Archive

_FILES, _OURS = Path(ohif.__file__).with_name("static") / "ohif", Path(__file__).with_name("panel")
_OUTSIDE_TAGS = re.compile(r'<link [^>]*href="https://[^>]*>|<script [^>]*init-service-worker[^>]*></script>')
_PANEL = '<link rel="stylesheet" href="/ohif/panel.css"><script defer src="/ohif/panel.js"></script>'
_ARCHIVE_SECONDS = 600

router = APIRouter(include_in_schema=False)


def _archive() -> Archive:
    if not isinstance(studies := app_instance().studies_store, Archive):
        raise HTTPException(404, "OHIF needs the studies to be a DICOMweb server, and they are a folder.")
    return studies


@router.get("/")
def home() -> Response:
    return RedirectResponse("/ohif/" if isinstance(app_instance().studies_store, Archive) else "/info/")


@router.get("/ohif/{path:path}", dependencies=[Depends(_archive)])
def viewer(path: str) -> Response:
    """A path that names no file is one of OHIF's own pages."""
    if path == "app.bundle.css":
        style = (_FILES / path).read_text(encoding="utf-8")
        return Response(re.sub(r"@import url\(https://[^)]*\);", "", style), media_type="text/css")
    for folder in (_OURS, _FILES):
        if path != "index.html" and ".." not in path and (file := folder.joinpath(*path.split("/"))).is_file():
            return FileResponse(file)
    page = _OUTSIDE_TAGS.sub("", (_FILES / "index.html").read_text(encoding="utf-8"))
    return HTMLResponse(page.replace("</title>", f"</title>{_PANEL}", 1))


async def _body(request: Request) -> bytes:
    return await request.body()


@router.api_route("/proxy/dicom/{service}/{path:path}", methods=["GET", "POST"])
def proxy(
    request: Request,
    service: Literal["qido", "wado", "stow"],
    path: str,
    archive: Annotated[Archive, Depends(_archive)],
    body: Annotated[bytes, Depends(_body)],
) -> Response:
    """MONAI Label's own drops the query, so OHIF would list every patient's studies as this patient's earlier ones."""
    if ".." in path or path.split("/")[0] not in ("studies", "series", "instances"):
        raise HTTPException(404, f"{path}: is no DICOMweb resource")
    client = archive.client
    prefix = getattr(client, f"{'wado' if path.endswith('metadata') else service}_url_prefix")
    base = "/".join(filter(None, (client.base_url, prefix)))
    headers = {name: request.headers[name] for name in ("accept", "content-type") if name in request.headers}
    url = f"{base}/{quote(path, '/,')}?{request.url.query}"
    reply = client._session.request(request.method, url, data=body, headers=headers, timeout=_ARCHIVE_SECONDS)
    content, kind = reply.content, reply.headers.get("content-type", "")
    if "json" in kind:  # it gives the addresses of large values, which the page may fetch only through this server
        content = content.replace(base.encode(), f"{request.base_url}proxy/dicom/wado".encode())
    # What the archive holds never runs as a page of this server.
    return Response(content, reply.status_code, {"Content-Security-Policy": "default-src 'none'"}, kind or None)
