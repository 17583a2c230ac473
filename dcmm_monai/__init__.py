"""Interpretable medical image classification as MONAI bundles."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Software that handles patient data sends nothing out unasked.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
if os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1") == "1" and "huggingface_hub.constants" in sys.modules:
    # It reads the variable once, and under `python -m monai.bundle` has done so already.
    vars(sys.modules["huggingface_hub.constants"])["HF_HUB_DISABLE_TELEMETRY"] = True

__all__ = ["Explanation", "Model", "Nodule", "UserError", "__version__", "train"]
_HOMES = {
    "Explanation": "explain",
    "Model": "model",
    "Nodule": "model",
    "UserError": "errors",
    "train": "workflows.train",
}

if TYPE_CHECKING:
    from dcmm_monai.errors import UserError
    from dcmm_monai.explain import Explanation
    from dcmm_monai.model import Model, Nodule
    from dcmm_monai.workflows.train import train


def __getattr__(name: str) -> Any:
    """Importing MONAI takes seconds, which `dcmm-monai --help` should not wait for."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
