"""What MONAI Label's own routes take on trust, checked before they see it."""

import json
from difflib import get_close_matches
from typing import Any

from fastapi import Request
from monailabel.interfaces.utils.app import app_instance

from dcmm_monai.errors import UserError


def json_object(text: str | bytes, name: str) -> dict[str, Any]:
    try:
        content = json.loads(text or "{}")
        json.dumps(content, allow_nan=False)  # NaN, once stored, would fail every reply that quotes it
    except ValueError as error:
        raise UserError(f"{name} is not JSON ({error})") from None
    if not isinstance(content, dict):
        raise UserError(f'{name} must be one JSON object, such as {{"name": "value"}}')
    return content


async def check_form(request: Request) -> None:
    for name, text in (await request.form()).items():
        if name in ("params", "info") and isinstance(text, str):
            json_object(text, name)


async def check_training(request: Request) -> None:
    """Training runs in the background, after a reply that says that it has started."""
    if request.method != "POST":
        return
    app, model = app_instance(), request.path_params.get("model", "fine_tune")
    if not (trainers := app.info()["trainers"]):
        raise UserError(app.no_fine_tuning)
    if model not in trainers:
        raise UserError(f"There is no trainer {model!r}, only fine_tune.")
    body = await request.body()
    options = json_object(b"" if body == b"null" else body, "The request's body")
    options |= json_object(json.dumps(options.get(model, {})), model)
    defaults = trainers[model]["config"]
    for name in options.keys() - defaults.keys():
        if meant := get_close_matches(name, defaults, 1, 0.7):
            raise UserError(f"There is no training option {name!r}. Did you mean {meant[0]}?")
    epochs, one_each = ((defaults | options)[name] for name in ("epochs", "one_image_per_patient"))
    if type(epochs) is not int or epochs < 1:
        raise UserError(f"epochs is {json.dumps(epochs)}, and must be a whole number from 1")
    if type(one_each) is not bool:
        raise UserError(f"one_image_per_patient is {json.dumps(one_each)}, and must be true or false")
    if not app.datastore().get_labeled_images():
        raise UserError("No label has been submitted yet.")
