"""What our dictionary transforms share."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any

from monai.config import KeysCollection
from monai.transforms import MapTransform
from monai.utils import ensure_tuple

from dcmm_monai.errors import UserError
from dcmm_monai.transforms.geometry import Sample

_USED_UP = ("image", "regions", "spacing", "volume", "markings", "teaching")


class SampleTransform(MapTransform):
    """`keys` names the image. Its "mask" and "to_source" always move with it, and other entries pass through."""

    keys: tuple[Hashable, ...] = ("image",)
    allow_missing_keys = False

    def __init__(self, *, keys: KeysCollection = "image") -> None:
        images = [key for key in ensure_tuple(keys) if key != "mask"]
        if len(images) != 1:
            raise UserError(f'{type(self).__name__}: keys is {keys!r}, but must name one image, and "mask" at most')
        super().__init__(images)

    @abstractmethod
    def apply(self, data: Sample) -> Sample | list[Sample]:
        """From a sample whose image is "image"."""

    def __call__(self, data: Mapping[Any, Any]) -> Any:
        (key,) = self.keys
        others = {name: value for name, value in data.items() if name not in _USED_UP or name == "image"}

        def restored(sample: Sample) -> dict[Any, Any]:
            return others | {key if name == "image" else name: value for name, value in sample.items()}

        own = {name: value for name, value in data.items() if name not in ("image", key)}
        result = self.apply(own | {"image": data[key]})
        return list(map(restored, result)) if isinstance(result, list) else restored(result)
