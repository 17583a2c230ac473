"""What configs and the command line call. Each is imported when it is first named, as most commands need few."""

from importlib import import_module
from typing import Any

_HOMES = {
    **dict.fromkeys(("bundle_task", "run_evaluation", "run_inference", "run_training"), "entry"),
    **dict.fromkeys(("Split", "training_data"), "data"),
    "starting_network": "starting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
