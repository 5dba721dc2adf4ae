"""RoI align (He et al., 2017): a fixed grid of features from each box."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from drjax.ops.lowering import use_cpu_rewrites, with_gradient_of

# Matrix products read the whole map for each box, but their gradient needs no scatter, which is
# slow on CPU. So they give the gradient for maps the size of a training crop's.
_MAX_VALUES_FOR_PRODUCTS = 4_000_000

# Along one axis: which cells each bin reads, and with what weights.
_Taps = tuple[Int[Array, "boxes bins taps"], Float[Array, "boxes bins taps"]]


def roi_align(
    features: Float[Array, "height width channels"],
    boxes: Float[Array, "boxes 4"],
    *,
    size: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 2,
) -> Float[Array, "boxes size size channels"]:
    """Splits each box into `size` x `size` bins and averages bilinear samples in each.

    The same as torchvision's `roi_align` with `aligned=True`, for one image, channels last.

    Args:
        features: The map to read.
        boxes: In pixels of the image; they may reach beyond it.
        size: Bins along each side.
        spatial_scale: Cells of the map per pixel of the image.
        sampling_ratio: Samples along each side of a bin; at least 1.
    """
    if sampling_ratio < 1:
        raise ValueError(f"sampling_ratio must be at least 1, not {sampling_ratio}.")
    features = jnp.asarray(features)
    x0, y0, x1, y1 = (jnp.asarray(boxes) * spatial_scale - 0.5).T
    rows = _taps(y0, y1, features.shape[0], size, sampling_ratio)
    columns = _taps(x0, x1, features.shape[1], size, sampling_ratio)
    if use_cpu_rewrites() and features.size <= _MAX_VALUES_FOR_PRODUCTS:
        return with_gradient_of(_pool_by_products, _pool_by_gathers)(features, rows, columns)
    return _pool_by_gathers(features, rows, columns)


def _taps(
    start: Float[Array, " boxes"], stop: Float[Array, " boxes"], cells: int, bins: int, samples: int
) -> _Taps:
    fractions = (jnp.arange(bins * samples).reshape(bins, samples) + 0.5) / (bins * samples)
    positions = start[:, None, None] + (stop - start)[:, None, None] * fractions
    # A sample up to one cell outside the map repeats its edge; one further out is zero.
    share = ((positions >= -1) & (positions <= cells)) / samples
    positions = jnp.clip(positions, 0, cells - 1)
    below = jnp.floor(positions).astype(jnp.int32)
    above = jnp.minimum(below + 1, cells - 1)
    beyond = positions - below
    weights = jnp.concatenate([share * (1 - beyond), share * beyond], axis=-1)
    return jnp.concatenate([below, above], axis=-1), weights


def _pool_by_products(
    features: Float[Array, "height width channels"], rows: _Taps, columns: _Taps
) -> Float[Array, "boxes size size channels"]:
    def as_matrix(taps: _Taps, cells: int) -> Float[Array, "boxes bins cells"]:
        indices, weights = taps
        return (jax.nn.one_hot(indices, cells) * weights[..., None]).sum(-2).astype(features.dtype)

    height, width, _ = features.shape
    strips = jnp.einsum("nih,hwc->niwc", as_matrix(rows, height), features)
    return jnp.einsum("njw,niwc->nijc", as_matrix(columns, width), strips)


def _pool_by_gathers(
    features: Float[Array, "height width channels"], rows: _Taps, columns: _Taps
) -> Float[Array, "boxes size size channels"]:
    (row_cells, row_weights), (column_cells, column_weights) = rows, columns
    # A sum of terms fuses into one loop; a reduction would store every tap's values first.
    terms = [
        features[row_cells[:, :, None, i], column_cells[:, None, :, j]]
        * (row_weights[:, :, None, i] * column_weights[:, None, :, j])[..., None]
        for i in range(row_cells.shape[-1])
        for j in range(column_cells.shape[-1])
    ]
    return sum(terms[1:], terms[0]).astype(features.dtype)
