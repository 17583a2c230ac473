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
    def of(cls, config: dict[str, Any], metadata: dict[str, Any]) -> "Kind":
        """By the transform that opens the files or, where that is the user's own, by the input's stated format."""
        text, stated = repr(config), metadata["network_data_format"]["inputs"]["image"]["format"]
        named = (kind for loader, kind in _LOADERS.items() if loader in text)
        return next(named, cls.NODULES if stated == "hounsfield" else cls.PICTURES)

    @classmethod
    def of_run(cls, run: Path) -> "Kind":
        return cls.of(*(read_json(run / "configs" / name) for name in ("inference.json", "metadata.json")))


_LOADERS = {"LoadNoduled": Kind.NODULES, "LoadConnectomed": Kind.MATRICES, "LoadPictured": Kind.PICTURES}
