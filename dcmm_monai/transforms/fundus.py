"""Fundus photographs without their black surround."""

from dcmm_monai.transforms.foreground import find_foreground, flagged
from dcmm_monai.transforms.geometry import Sample, cut
from dcmm_monai.transforms.keyed import SampleTransform


class CropFundusd(SampleTransform):
    """Crops to the camera's circular field, so that the retina has one size whatever the camera."""

    def apply(self, data: Sample) -> Sample:
        field = find_foreground(data["image"].numpy(), share=0.06, margin=2)
        if field is None:
            return flagged(data, "no retina was found in the picture")
        return cut(data, field.top, field.left, field.height, field.width)
