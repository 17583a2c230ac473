"""An image that is no file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, eq=False)
class InMemory:
    """A NumPy array, a PIL image or a SimpleITK image where a path is expected. Messages call it `name`."""

    value: Any = field(repr=False)
    name: str

    def __str__(self) -> str:
        return self.name


Source = Path | InMemory
