"""What a recipe takes as a case. It needs no MONAI, which the servers' start scripts may lack."""

from enum import StrEnum
from pathlib import Path
from typing import Any

from dcmm_monai.files import read_json


class Kind(StrEnum):
    NODULES = "nodules"
    MATRICES = "matrices"
    PICTURES = "pictures"

    @classmethod
    def of_config(cls, config: dict[str, Any]) -> "Kind":
        """By the transform that opens the files, wherever the config defines it."""
        text = repr(config)
        return cls.NODULES if "LoadNoduled" in text else cls.MATRICES if "LoadConnectomed" in text else cls.PICTURES

    @classmethod
    def of_run(cls, run: Path) -> "Kind":
        return cls.of_config(read_json(run / "configs" / "inference.json"))
