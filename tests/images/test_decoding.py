import subprocess
import sys
import zlib

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from PIL import Image

from dcmm_monai.images.decoding import reading
from tests.ct_files import write_series

CAPPED = """
import pathlib, resource, sys
from dcmm_monai.images.picture import load_picture
from dcmm_monai.images.volume_files import open_volume
import numpy
numpy.ones((300, 300)) @ numpy.ones((300, 300))  # OpenBLAS ends the process if it cannot get its buffer
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**25,) * 2)
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        load_picture(path) if path.suffix == ".png" else open_volume(path).read([0])
    except Exception as error:
        print(path.name, isinstance(error, MemoryError))
"""


def fail(error):
    raise error


@pytest.mark.parametrize(
    "run_out",
    [
        lambda: torch.empty(2**60, dtype=torch.uint8),
        lambda: fail(zlib.error("Error -4 while decompressing data")),
        lambda: fail(OSError(12, "Cannot allocate memory")),
        lambda: fail(RuntimeError("Unable to decode as exceptions were raised by all available plugins:\n  pillow: ")),
    ],
)
def test_libraries_words_for_no_memory(run_out):
    with pytest.raises(MemoryError), reading("file"):
        run_out()


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_a_sound_file_that_does_not_fit_is_not_called_damaged(tmp_path):
    for name in ("ct.nii.gz", "ct.nrrd"):
        sitk.WriteImage(sitk.Image(512, 512, 100, sitk.sitkInt16), tmp_path / name, True, compressionLevel=1)
    Image.new("L", (7000, 7000)).save(tmp_path / "a.png", compress_level=1)
    write_series(tmp_path / "series", without=range(1, 12), Rows=5000, Columns=5000, PixelData=bytes(50_000_000))
    output = subprocess.check_output([sys.executable, "-c", CAPPED, tmp_path], text=True)
    assert np.char.endswith(output.splitlines(), "True").tolist() == [True] * 4, output
