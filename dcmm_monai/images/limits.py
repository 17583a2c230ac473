"""The largest inputs that are accepted. They are checked from a file's header, before anything is decoded."""

import math
from collections.abc import Sequence
from pathlib import Path

from dcmm_monai.errors import UserError

MAX_PIXELS = 80_000_000  # the largest mammograms have 34 million
MAX_VOXELS = 1024 * 1024 * 1024  # 4,096 CT slices of 512 × 512
MAX_REGIONS = 2048  # of a connectivity matrix; the finest common atlases have about 1,000


def check_size(source: Path | str, sizes: Sequence[int]) -> None:
    """Refuse a picture (two sizes) or a volume (more) that is empty or past its limit."""
    limit, unit = (MAX_PIXELS, "pixels") if len(sizes) <= 2 else (MAX_VOXELS, "voxels")
    count = math.prod(int(size) for size in sizes)
    shape, where = " × ".join(f"{size:,}" for size in sizes), f"{source}: " if source else ""
    if count > limit:
        raise UserError(f"{where}{shape} {unit} is more than the limit of {limit:,}")
    if count <= 0:
        raise UserError(f"{where}the image is empty ({shape} {unit})")
