"""From a mask's own geometry to the (n, 3) voxels of a volume."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from dcmm_monai.errors import UserError
from dcmm_monai.images.dicom_picture import read_header
from dcmm_monai.images.volume import Volume

_CORNERS = np.argwhere(np.ones((2, 2, 2)))
_FIT = (0.25, 0.1, 0.1)  # in voxels: how far a mask's corners may lie from its image's, for the two to be one grid
_ROUNDED = 0.25  # in voxels: how far rounded positions may lie from the voxels that they mean
_THICKEST_MM = 5.5  # contours that lie farther apart are not those of neighbouring slices


@dataclass(frozen=True)
class Plane:
    """(rows, columns) `marked` pixels, the first one's place, the (2, 3) `steps` between them, and a `depth` in mm."""

    marked: np.ndarray
    origin: np.ndarray
    steps: np.ndarray
    depth: float


def check_same_scan(header: Dataset, volume: Volume) -> None:
    """Coordinates mean nothing in another frame of reference. A file that names the volume's series is believed."""
    if not volume.dicom:
        return
    image, named = read_header(volume.dicom[0]), list(_identifiers(header))
    ours, theirs = image.get("FrameOfReferenceUID"), {uid for keyword, uid in named if "Frame" in keyword}
    if ours and theirs and ours not in theirs and ("SeriesInstanceUID", image.SeriesInstanceUID) not in named:
        raise UserError(f"was made on another scan than {volume.source} (their Frame of Reference UIDs differ)")


def _identifiers(item: Dataset) -> Iterator[tuple[str, str]]:
    for keyword in item.dir("FrameOfReferenceUID", "SeriesInstanceUID"):
        if uid := item.get(keyword):
            yield keyword, str(uid)
    for keyword in set(item.dir("Sequence")) - {"ROIContourSequence", "PerFrameFunctionalGroupsSequence"}:  # large
        for child in item[keyword].value if item[keyword].VR == "SQ" else ():
            yield from _identifiers(child)


def place_mask(mask: Volume, value: float, volume: Volume) -> np.ndarray:
    """The voxels of `volume` at which `mask` has this value."""
    marked = mask.decode(list(range(mask.shape[0]))) == value
    filled = np.flatnonzero(marked.any(axis=(1, 2)))
    if sorted(mask.shape) == sorted(volume.shape):
        corners = _CORNERS * (np.array(mask.shape) - 1)
        points = mask.to_patient(corners)
        moved = volume.to_voxel(points) - corners
        if (np.abs(moved) <= _FIT).all():
            return np.argwhere(marked[filled[0] : filled[-1] + 1]) + np.array([filled[0], 0, 0])
        # As many voxels as its image, on another grid or from the origin: its header was lost, and tells no place.
        if (np.abs(moved - moved[0].round()) > _FIT).any() or not points.any(axis=1).all():
            distance = np.linalg.norm(points - volume.to_patient(corners), axis=1).max()
            raise UserError(
                f"the mask has as many voxels as its image {volume.source}, but lies up to {distance:.1f} mm off it"
                " (their origins, spacings or directions differ); save it with the image's geometry"
            )
    elif _without_geometry(mask) and not _without_geometry(volume):
        raise UserError(
            f"the mask has 1 mm voxels from the origin, as one has that was saved without geometry, and its image"
            f" {volume.source} has not; save it with the image's geometry"
        )
    return place_planes([Plane(marked[k], mask.origins[k], mask.steps, mask.thickness) for k in filled], volume)


def _without_geometry(volume: Volume) -> bool:
    corners = volume.to_patient(_CORNERS * (np.array(volume.shape) - 1))
    return not corners.any(axis=1).all() and np.allclose([volume.thickness, *volume.spacing], 1)


def place_planes(planes: Sequence[Plane], volume: Volume) -> np.ndarray:
    """Planes that are the volume's own slices keep their pixels. Others are sampled at the volume's voxels."""
    points = [plane.origin + np.argwhere(plane.marked) @ plane.steps for plane in planes]
    voxels = volume.to_voxel(np.concatenate(points))
    _check_inside(voxels, volume)
    nearest = np.rint(voxels).astype(int).clip(0, np.array(volume.shape) - 1)
    first = planes[0]
    normal = np.cross(*first.steps) / np.linalg.norm(np.cross(*first.steps))
    gaps = np.diff(np.unique(np.round([plane.origin @ normal for plane in planes], 2)))
    depth = min([first.depth or _THICKEST_MM, *gaps])
    own_depth = max(np.diff(volume.slabs)[nearest[:, 0]].max(), volume.thickness * (not gaps.size))
    same_pixels = np.allclose(sorted(np.linalg.norm(first.steps, axis=1)), sorted(volume.spacing), rtol=0.01)
    on_slices = same_pixels and abs(normal @ volume.normal) > 0.999 and np.abs(voxels - nearest).max() <= _ROUNDED
    if on_slices and (depth < 1.5 * own_depth or not first.depth):
        return _distinct(nearest)
    sampled = np.concatenate([_sample(plane, normal, depth, volume) for plane in planes])
    return _distinct(sampled if len(sampled) else nearest)  # a thin mask can lie between two slices


def _sample(plane: Plane, normal: np.ndarray, depth: float, volume: Volume) -> np.ndarray:
    pixels, axes = np.argwhere(plane.marked), np.vstack([normal * depth, plane.steps])
    low, high = np.r_[0, pixels.min(axis=0)] - 0.5, np.r_[0, pixels.max(axis=0)] + 0.5
    voxels = _box(volume.to_voxel(plane.origin + np.where(_CORNERS, high, low) @ axes), volume)
    within = np.floor((volume.to_patient(voxels) - plane.origin) @ np.linalg.inv(axes) + 0.5 + 1e-3).astype(int)
    inside = ((within > low) & (within < high)).all(axis=1)
    return voxels[inside][plane.marked[tuple(within[inside, 1:].T)]]


def place_contours(rings: Sequence[np.ndarray], volume: Volume) -> np.ndarray:
    """The voxels whose centres lie in an odd number of one plane's (points, 3) rings: a ring in a ring is a hole."""
    from matplotlib.path import Path as Polygon

    rings = [volume.to_voxel(ring) for ring in rings]
    _check_inside(np.concatenate(rings), volume, margin=1)
    spreads = np.max([np.ptp(ring, axis=0) for ring in rings], axis=0)
    if spreads[axis := 0 if spreads[0] < 0.5 else int(spreads.argmin())] >= 0.5:
        raise UserError(f"its contours do not lie in the planes of {volume.source}")
    planes = defaultdict(list)
    for ring in rings:
        planes[round(float(ring[:, axis].mean()), 1)].append(np.delete(ring, axis, axis=1))
    levels = np.array(sorted(planes))
    # Contours from thicker slices than these stand for the slices between them too.
    step = np.diff(levels).min(initial=np.inf)
    reach = max(step / 2, 0.5) if step * (volume.thickness, *volume.spacing)[axis] <= _THICKEST_MM else 0.5
    found = [np.empty((0, 3), int)]
    for index in range(volume.shape[axis]):
        level = levels[np.abs(levels - index - 1e-3).argmin()]
        if -reach <= index - level < reach:
            voxels = _box(np.insert(np.concatenate(planes[level]), axis, index, axis=1), volume)
            inside = sum(Polygon(ring).contains_points(np.delete(voxels, axis, axis=1)) for ring in planes[level])
            found.append(voxels[np.remainder(inside, 2) == 1])
    if not len(voxels := np.concatenate(found)):
        raise UserError(f"its contours enclose no voxel of {volume.source}")
    return voxels


def _box(corners: np.ndarray, volume: Volume) -> np.ndarray:
    """(n, 3), every voxel in the box around these fractional ones."""
    low = np.floor(corners.min(axis=0)).astype(int).clip(0)
    high = np.minimum(np.ceil(corners.max(axis=0)).astype(int) + 1, volume.shape)
    return np.argwhere(np.ones(np.maximum(high - low, 0), bool)) + low


def _distinct(voxels: np.ndarray) -> np.ndarray:
    shape = voxels.max(axis=0) + 1
    return np.column_stack(np.unravel_index(np.unique(np.ravel_multi_index(tuple(voxels.T), shape)), shape))


def _check_inside(voxels: np.ndarray, volume: Volume, margin: float = 0.75) -> None:
    beyond = (voxels <= -margin) | (voxels >= np.array(volume.shape) - 1 + margin)
    if (outside := beyond.any(axis=1)).any():
        raise UserError(
            f"the mask lies {'' if outside.all() else 'partly '}outside its image {volume.source};"
            " slices may be missing, or it belongs to another scan"
        )
