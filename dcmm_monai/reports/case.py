"""The case page: why did the model say that?"""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import escape

from dcmm_monai.explain import Explanation, wording
from dcmm_monai.reports.figures import data_uri
from dcmm_monai.reports.gallery import GalleryItem

# TODO: everything here is a placeholder for the page.


def case_page(
    why: Explanation,
    title: str = "",
    other_patients: bool = True,
    comparison: Explanation | None = None,
    links: Mapping[str, str] = {},
) -> str:
    return escape(wording.summary(why))


def notebook_frame(why: Explanation) -> str:
    return case_page(why)


def gallery_item(why: Explanation) -> GalleryItem:
    why.patch_maps(why.row)
    return GalleryItem(data_uri(why.view(why.row).pixels, 256), case_page(why))


def index_entry(why: Explanation, link: str) -> dict[str, Any]:
    return {}


def index_page(entries: Sequence[Mapping[str, Any]], name: str, demo: bool, title: str = "") -> str:
    return ""
