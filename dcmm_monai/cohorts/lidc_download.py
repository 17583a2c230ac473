"""Which series of LIDC-IDRI training needs, as a manifest for `idc download` of the package idc-index."""

from pathlib import Path

import pandas as pd

from dcmm_monai.cohorts.lidc import PUBLIC_MIN_READERS
from dcmm_monai.cohorts.pylidc_database import READERS, group_outlines, read_scans
from dcmm_monai.errors import UserError, listed
from dcmm_monai.files import write_text


def needed_series() -> list[str]:
    """The UIDs of the CT series that hold a nodule which `LidcReader` keeps."""
    return [
        scan.series_uid
        for scan in read_scans()
        if any(PUBLIC_MIN_READERS <= len(outlines) <= READERS for outlines in group_outlines(scan))
    ]


def write_manifest(path: Path) -> str:
    """Returns what it lists, in words. Addresses and sizes come from the index that idc-index installs, offline."""
    try:
        from idc_index_data import IDC_INDEX_PARQUET_FILEPATH
    except ImportError:
        raise UserError("the list needs the index of the Imaging Data Commons: pip install idc-index") from None
    index = pd.read_parquet(
        IDC_INDEX_PARQUET_FILEPATH,
        columns=["SeriesInstanceUID", "series_aws_url", "series_size_MB"],
        filters=[("collection_id", "==", "lidc_idri")],
    ).set_index("SeriesInstanceUID")
    needed = needed_series()
    if absent := [uid for uid in needed if uid not in index.index]:
        raise UserError(f"the installed idc-index lacks the series {listed(absent)}. Install its newest release.")
    text = "".join(f"cp {url} .\n" for url in index.loc[needed, "series_aws_url"])
    if path.exists() and not (path.is_file() and path.read_bytes() == text.encode()):
        raise UserError(f"{path}: already exists. Choose another name.")
    write_text(path, text)
    ours, whole = (sizes.astype(float).sum() / 1000 for sizes in (index.series_size_MB[needed], index.series_size_MB))
    return f"{len(needed)} CT series, {ours:.1f} GB of the collection's {whole:.1f} GB"
