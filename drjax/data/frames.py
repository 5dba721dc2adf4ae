"""Cuts a native photo and its masks into the frames that a network trains on."""

import contextlib

import numpy as np
from jaxtyping import Int

from drjax.data.framing import Framing, TypicalPhoto, cut, resize_mask, resize_photo
from drjax.data.images import HALF_COVERED, Coverage, Planes, Rgb
from drjax.data.retina import NoRetinaError, find_retina
from drjax.data.views import flat_view, redrawn, retina_view
from drjax.metrics.components import label_pixels


def frames_of(image: Rgb, planes: Planes, framing: Framing) -> list[tuple[Rgb, Planes | Coverage]]:
    if framing.is_flat:
        view = flat_view(image, find_retina(image), framing)
        return [(view.image, np.stack(list(map(view.coverage, planes))))]
    if framing.typical:
        image, planes = _like_typical(image, planes, framing.typical)
    size = framing.size(image.shape)
    images = cut(resize_photo(image, size), framing.grid)
    masks = cut(np.stack([resize_mask(plane, size) for plane in planes]), framing.grid, 1)
    return [(np.asarray(i), np.asarray(m)) for i, m in zip(images, masks, strict=True)]


def count_lesions(image: Rgb, planes: Planes, framing: Framing) -> Int[np.ndarray, "2 classes"]:
    """Each class's lesions, and those lost: outside the retina, or half covering no pixel.

    The other framings keep a pixel of every lesion.
    """
    counts = np.zeros((2, len(planes)), int)
    view = None
    if framing.is_flat:
        view = retina_view(image, find_retina(image), (framing.diameter,) * 2)
    for index, plane in enumerate(planes):
        positions = np.flatnonzero(plane)
        counts[0, index], labels = label_pixels(positions, plane.shape[1])
        if view and positions.size:
            start, stop = np.array([(side.start, side.stop) for side in view.window]).T
            pixels = np.stack(np.divmod(positions, plane.shape[1]), -1)
            inside = ((pixels >= start) & (pixels < stop)).all(1)
            cells = ((pixels[inside] - start + 0.5) * view.size / (stop - start)).astype(int)
            is_kept = view.coverage(plane)[*cells.T] >= HALF_COVERED
            counts[1, index] = counts[0, index] - len(np.unique(labels[inside][is_kept]))
    return counts


def _like_typical(image: Rgb, planes: Planes, typical: TypicalPhoto) -> tuple[Rgb, Planes]:
    with contextlib.suppress(NoRetinaError):
        retina = find_retina(image)
        if not typical.is_like(image.shape, retina.diameter):
            shares = [redrawn(plane.view(np.uint8) * 255, retina, typical) for plane in planes]
            return redrawn(image, retina, typical), np.stack(shares) >= HALF_COVERED
    return image, planes
