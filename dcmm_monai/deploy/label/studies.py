"""Where the images are: MONAI Label's two datastores, each with `source`, the files that the model reads."""

import filecmp
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dicomweb_client import DICOMwebClient
from monailabel.config import settings
from monailabel.datastore.dicom import DICOMWebDatastore
from monailabel.datastore.local import LocalDatastore
from pydicom import Dataset

from dcmm_monai.errors import UserError

Info = dict[str, Any]
_LISTING_SECONDS = 10
_SERIES_FIELDS = ("SeriesInstanceUID", "StudyInstanceUID", "Modality", "PatientID", "StudyDate", "StudyTime")


class StudiesFolder(LocalDatastore):
    """MONAI Label's watcher thread rebuilds the index while requests change it. Here, requests look for changes."""

    def __init__(self, folder: str, check_label: Callable[[Info], None]) -> None:
        super().__init__(folder, extensions=settings.MONAI_LABEL_DATASTORE_FILE_EXT)
        self.folder, self.seen, self.check_label = Path(folder), set[Path](), check_label

    def catch_up(self) -> None:
        (labels := self.folder / "labels").mkdir(exist_ok=True)
        for tag in ("final", "original"):
            (labels / tag).mkdir(exist_ok=True)
        if (files := {*self.folder.iterdir(), *labels.glob("*/*")}) != self.seen:
            self.refresh()
            self.seen = files

    def source(self, name: str) -> Path:
        if not (path := self.get_image_uri(name)):
            raise UserError(
                f"{name}: the studies hold no image with this id. An id is a file's name less its extension."
            )
        return Path(path)

    def local_source(self, name: str) -> Path | None:
        return self.source(name)

    def get_image_info(self, image_id: str) -> Info:
        self.source(image_id)
        return super().get_image_info(image_id)

    def add_image(self, image_id: str, image_filename: str, image_info: Info) -> str:
        """MONAI Label would replace an image of the same id, and leave the old one's labels on it."""
        _check_name(image_id, "image")
        upload, known = Path(image_filename), tuple(pattern[1:] for pattern in self._extensions)
        with upload.open("rb") as file:
            if not (start := file.read(132)):
                raise UserError(f"{image_id}: the file is empty")
        if not upload.name.casefold().endswith(known) and not (".dcm" in known and start.endswith(b"DICM")):
            raise UserError(f"{image_id}: this model reads {', '.join(end for end in known if end.islower())} files")
        if not (present := self.get_image_uri(image_id)):
            return super().add_image(image_id, image_filename, image_info)
        if not filecmp.cmp(present, upload, shallow=False):
            raise UserError(f"{image_id}: the studies hold another image with this id. Choose a new id.")
        self.update_image_info(image_id, image_info)
        return image_id

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: Info) -> str:
        _check_name(label_tag, "tag")
        image = str(self.source(image_id))
        if label_tag == "final":  # while the reader still has it, and not when training starts
            self.check_label({"id": image_id, "image": image, "label": label_filename, "info": label_info})
        return super().save_label(image_id, label_filename, label_tag, label_info)

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        if not self.get_labeled_images():
            raise UserError("No label has been submitted yet.")
        return super().get_dataset_archive(limit_cases)


class Archive(DICOMWebDatastore):
    """A DICOMweb server's series of some modalities. Only `source` and `get_image_uri` fetch images."""

    def __init__(self, client: DICOMwebClient, modalities: tuple[str, ...]) -> None:
        LocalDatastore.__init__(self, settings.MONAI_LABEL_DICOMWEB_CACHE_PATH)  # without the watcher
        client.set_http_retry_params(retry=False)  # every other request would wait for the retries
        self.client = self._client = client
        self._fetch_by_frame, self._convert_to_nifti, self.modalities = False, True, modalities
        self.cache, self.listed_at = Path(self._datastore.image_path()), -float("inf")
        self.listed, self.segs = dict[str, Dataset](), list[Dataset]()
        self.sizes, self.notes, self.outlined = dict[str, object](), dict[str, Info](), dict[str, set[str]]()

    def catch_up(self) -> None:
        if time.monotonic() > self.listed_at + _LISTING_SECONDS:
            wanted = settings.MONAI_LABEL_DICOMWEB_SEARCH_FILTER
            found = [series for modality in self.modalities for series in self._search(wanted | {"Modality": modality})]
            self.listed = {series.SeriesInstanceUID: series for series in found}
            self.segs, self.listed_at = self._search({"Modality": "SEG"}), time.monotonic()

    def source(self, name: str) -> Path:
        """The series' own files: the NIfTI file that MONAI Label makes of them has lost the header and any gaps."""
        series, folder = self._series(name), self.cache / name
        size = series.get("NumberOfSeriesRelatedInstances")
        if name not in self.sizes or self.sizes[name] != size:  # it may have been fetched while it was still arriving
            self.sizes.pop(name, None)
            shutil.rmtree(folder, ignore_errors=True)
            folder.with_name(f"{name}.nii.gz").unlink(missing_ok=True)
            folder.mkdir()
            for instance in self.client.iter_series(series.StudyInstanceUID, name, (("application/dicom", "*"),)):
                instance.save_as(folder / instance_file(instance.SOPInstanceUID))
            self.sizes[name] = size
        return folder

    def local_source(self, name: str) -> Path | None:
        """None until it has been fetched."""
        return self.cache / name if name in self.sizes else None

    def list_images(self) -> list[str]:
        return list(self.listed)

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        """Those with a SEG, other than a model's own."""
        for seg in self.segs:
            if seg.SeriesInstanceUID not in self.outlined:
                files = self.client.retrieve_series_metadata(seg.StudyInstanceUID, seg.SeriesInstanceUID)
                headers = (Dataset.from_json(file, lambda *_: b"") for file in files)
                self.outlined[seg.SeriesInstanceUID] = {
                    series.SeriesInstanceUID
                    for header in headers
                    if header.get("Manufacturer") != "dcmm-monai"
                    for series in header.get("ReferencedSeriesSequence") or ()
                }
        outlined = {name for seg in self.segs for name in self.outlined[seg.SeriesInstanceUID]}
        return [name for name in self.listed if name in outlined]

    def get_image_uri(self, image_id: str) -> str:
        """A NIfTI file, for 3D Slicer."""
        self.source(image_id)
        return super().get_image_uri(image_id)

    def get_image_info(self, image_id: str) -> Info:
        series = self.listed.get(image_id) or self._series(image_id)
        info = {field: str(series.get(field) or "UNK") for field in _SERIES_FIELDS}
        return info | {"name": f"{image_id}.nii.gz"} | self.notes.get(image_id, {})

    def update_image_info(self, image_id: str, info: Info) -> None:
        self.get_image_info(image_id)
        self.notes.setdefault(image_id, {}).update(info)

    def get_label_uri(self, label_id: str, label_tag: str, image_id: str = "") -> str:
        """MONAI Label would fetch an image's own series, and read it as a SEG."""
        if image_id:
            return super().get_label_uri(label_id, label_tag, image_id)
        return LocalDatastore.get_label_uri(self, label_id, label_tag)

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: Info) -> str:
        if label_tag != "final" or label_filename.casefold().endswith(".json"):
            raise UserError(
                "A DICOMweb archive takes only outlines, with the tag final. For other labels, use a folder."
            )
        if not shutil.which("itkimage2segimage"):
            raise UserError("Saving an outline to the archive needs dcmqi's itkimage2segimage on the server's PATH.")
        return super().save_label(image_id, label_filename, label_tag, label_info)

    def add_image(self, image_id: str, image_filename: str, image_info: Info) -> str:
        raise UserError("The studies are a DICOMweb archive. Send the image to the archive itself.")

    def remove_image(self, image_id: str) -> None:
        raise UserError("The studies are a DICOMweb archive, from which this server removes nothing.")

    def _series(self, name: str) -> Dataset:
        """Asked for anew, as it may be newer than the list."""
        found = self._search({"SeriesInstanceUID": name}) if name.replace(".", "").isdecimal() else []
        if (series := next((each for each in found if each.SeriesInstanceUID == name), None)) is None:
            raise UserError(f"{name}: the archive holds no series with this Series Instance UID")
        return series

    def _search(self, filters: Info) -> list[Dataset]:
        return [Dataset.from_json(series) for series in self.client.search_for_series(search_filters=filters)]


Studies = StudiesFolder | Archive


def instance_file(uid: str) -> str:
    return f"{quote(uid, safe='')}.dcm"


def _check_name(name: str, what: str) -> None:
    if not name.isprintable() or name.startswith(".") or {"/", "\\"} & set(name) or not 0 < len(name.encode()) <= 200:
        raise UserError(
            f"{what} is {name!r}, which cannot name a file: leave out slashes and a leading dot, in 200 bytes"
        )
