"""Class weights from a training split's pixel counts."""

from typing import Literal, get_args

import numpy as np
from jaxtyping import Float32, Real

Method = Literal["median", "inverse", "none"]


def class_weights(
    pixel_counts: Real[np.ndarray, "photos classes"], method: Method = "median"
) -> Float32[np.ndarray, " classes"]:
    """Returns weights that make up for how rare each class is.

    ::

        inverse:  1 / f          with f = a class's pixels / the pixels of all photos
        median:   median(f) / f  with f = a class's pixels / the pixels of the photos that hold it
        none:     1

    A class that no photo holds is given the median f. A weight of 0 would instead leave its false
    positives unpunished.

    Args:
        pixel_counts: `[photos, classes]`, background included: a row adds up to a photo's size.
        method: "median", "inverse" or "none".

    Example:
        >>> class_weights(np.array([[80, 20, 0], [80, 10, 10]])).astype(float).round(4).tolist()
        [0.1875, 1.0, 1.5]

    Reference:
        Eigen and Fergus, "Predicting depth, surface normals and semantic labels with a common
        multi-scale convolutional architecture", 2015.
    """
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {get_args(Method)}, not {method!r}.")
    counts = np.asarray(pixel_counts, np.float64)
    if counts.ndim != 2:
        raise ValueError(f"pixel_counts must be [photos, classes], not {counts.shape}.")
    present = counts.any(axis=0)
    if method == "none" or not present.any():
        return np.ones(counts.shape[1], np.float32)
    photo_sizes = counts.sum(axis=1)
    seen = photo_sizes @ (counts[:, present] > 0) if method == "median" else photo_sizes.sum()
    frequencies = counts[:, present].sum(axis=0) / seen
    median = np.median(frequencies)
    weights = np.full(counts.shape[1], 1 / median)
    weights[present] = 1 / frequencies
    return (weights * median if method == "median" else weights).astype(np.float32)
