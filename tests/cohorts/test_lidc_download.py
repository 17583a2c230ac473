import re
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from dcmm_monai.cohorts import lidc_download
from dcmm_monai.cohorts.pylidc_database import read_scans


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A function that installs an index of these series, with the columns of idc-index-data."""

    def install(uids):
        rows = [(uid, "lidc_idri", f"s3://idc-open-data/uuid-{uid}/*", 400.0) for uid in uids]
        columns = ["SeriesInstanceUID", "collection_id", "series_aws_url", "series_size_MB"]
        pd.DataFrame([*rows, ("9", "other", "s3://other/9/*", 1e6)], columns=columns).to_parquet(tmp_path / "index")
        monkeypatch.setitem(
            sys.modules, "idc_index_data", SimpleNamespace(IDC_INDEX_PARQUET_FILEPATH=tmp_path / "index")
        )

    monkeypatch.setattr(lidc_download, "needed_series", lambda: ["1.1", "1.3"])
    return install


def test_the_series_are_those_of_the_nodules_that_training_keeps(shared_data):
    needed, scans = set(lidc_download.needed_series()), read_scans()
    outlines = pd.read_csv(shared_data / "lidc-nodules" / "annotations.csv").groupby(["patient_id", "nodule_id"]).size()
    kept = set(outlines[outlines.between(3, 4)].index.get_level_values(0))
    assert kept <= {scan.patient_id for scan in scans if scan.series_uid in needed}
    assert all(len(scan.annotations) >= 3 for scan in scans if scan.series_uid in needed)


def test_the_manifest_is_as_idc_download_reads_it(index, dcmm_monai, tmp_path):
    index(["1.1", "1.2", "1.3"])
    for _ in range(2):
        assert "2 CT series, 0.8 GB of the collection's 1.2 GB" in dcmm_monai("lidc-series", "lidc.s5cmd")
    # It reads one column, and knows a series by what follows the third slash of an S3 address.
    (lines,) = pd.read_csv("lidc.s5cmd", comment="#", header=None).T.to_numpy()
    assert [re.fullmatch(r"cp (s3://\S+) \.", line)[1].split("/")[3] for line in lines] == ["uuid-1.1", "uuid-1.3"]
    (tmp_path / "notes.txt").write_text("mine")
    assert "already exists" in dcmm_monai("lidc-series", "notes.txt", status=2)


def test_an_absent_or_incomplete_index_is_named(index, dcmm_monai, monkeypatch, tmp_path):
    index(["1.1"])
    assert "lacks the series 1.3" in dcmm_monai("lidc-series", "lidc.s5cmd", status=2)
    monkeypatch.setitem(sys.modules, "idc_index_data", None)
    assert "pip install idc-index" in dcmm_monai("lidc-series", "lidc.s5cmd", status=2)
    assert not (tmp_path / "lidc.s5cmd").exists()
