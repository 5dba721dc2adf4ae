"""The fully connected CRF, which pulls a segmentation towards the edges of its photo.

Krähenbühl and Koltun (2011), "Efficient inference in fully connected CRFs with Gaussian edge
potentials".
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, UInt8

from drjax.ops.lattice import Filter, Masks, with_bilateral_filter

# Keeps logarithms finite. The value is pydensecrf's, so that its settings carry over.
_PROBABILITY_FLOOR = 1e-5
# Narrower kernels couple no two pixels or grey levels, and strain float32 lattice coordinates.
_SMALLEST_SIGMA = 0.1


@dataclasses.dataclass(frozen=True)
class CrfSettings:
    """The CRF's two kernels. Weights are pydensecrf's `compat`; sigmas its `sxy` and `srgb`.

    Attributes:
        iterations: Mean-field updates.
        smoothness_weight: How strongly close pixels prefer the same label.
        smoothness_sigma: The reach of that preference, in pixels. Time grows with it.
        bilateral_weight: How strongly pixels of like colour prefer the same label.
        bilateral_sigma: The reach of that preference, in pixels.
        colour_sigma: How far apart like colours are, in levels of 0 to 255.
    """

    iterations: int = 5
    smoothness_weight: float = 3.0
    smoothness_sigma: float = 1.0
    bilateral_weight: float = 4.0
    bilateral_sigma: float = 67.0
    colour_sigma: float = 5.0

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            least = _SMALLEST_SIGMA if name.endswith("sigma") else 0
            if not least <= value < math.inf:
                raise ValueError(f"{name} must be finite and at least {least}, not {value}.")


@functools.partial(jax.jit, static_argnames="settings")
def dense_crf(
    probabilities: Float[Array, "height width labels"],
    image: UInt8[Array, "height width 3"],
    settings: CrfSettings = CrfSettings(),
) -> Float[Array, "height width labels"]:
    """Refines label probabilities by mean-field inference, and returns them in float32.

    Each iteration sets `Q = softmax(log P + w_s K_s Q + w_b K_b Q)`, where the smoothness kernel
    `K_s` is a Gaussian in position and the bilateral kernel `K_b` one in position and colour. Both
    are normalised symmetrically.

    For a batch, loop or use `lax.map`: `vmap` would give every image the cost of the worst case.

    Args:
        probabilities: A distribution over the labels, background included, at every pixel.
        image: The photo they were predicted from.
        settings: Static, so each new value compiles anew.
    """
    _check_inputs(probabilities, image)
    probabilities = probabilities.astype(jnp.float32)
    if not (settings.iterations and (settings.smoothness_weight or settings.bilateral_weight)):
        return probabilities

    # Softmax ignores a common offset and the kernels are linear, so it is enough to follow each
    # label's lead over label 0: one plane fewer to filter. With width last, the loops vectorise.
    logs = jnp.log(jnp.maximum(probabilities, _PROBABILITY_FLOOR)).transpose(0, 2, 1)
    prior = logs[:, 1:] - logs[:, :1]

    def mean_field(bilateral: Filter | None) -> Masks:
        def update(_: int, log_odds: Masks) -> Masks:
            beliefs = _softmax(log_odds)
            leads = beliefs[:, 1:] - beliefs[:, :1]
            log_odds = prior
            if settings.smoothness_weight:
                log_odds += settings.smoothness_weight * _smooth(leads, settings.smoothness_sigma)
            if bilateral:
                log_odds += settings.bilateral_weight * bilateral(leads)
            return log_odds

        return lax.fori_loop(0, settings.iterations, update, prior)

    if settings.bilateral_weight:
        log_odds = with_bilateral_filter(
            image, settings.bilateral_sigma, settings.colour_sigma, mean_field
        )
    else:
        log_odds = mean_field(None)
    return _softmax(log_odds).transpose(0, 2, 1)


def _check_inputs(probabilities: Float[Array, "..."], image: UInt8[Array, "..."]) -> None:
    if probabilities.ndim != 3 or probabilities.shape[2] < 2 or not probabilities.size:
        raise ValueError(
            "Probabilities must be height x width x labels, with at least one pixel and two "
            f"labels, not {probabilities.shape}."
        )
    expected = (*probabilities.shape[:2], 3)
    if image.shape != expected or image.dtype != jnp.uint8:
        raise ValueError(
            f"The image must be uint8 of shape {expected}, not {image.dtype} of {image.shape}."
        )


def _softmax(log_odds: Float[Array, "height labels-1 width"]) -> Masks:
    """Returns the probabilities of all labels, from the others' log odds against label 0."""
    logits = jnp.pad(log_odds, ((0, 0), (1, 0), (0, 0)))
    # XLA's CPU reductions over a short axis are several times slower than elementwise chains.
    labels = logits.shape[1]
    scores = jnp.exp(logits - functools.reduce(jnp.maximum, jnp.split(logits, labels, axis=1)))
    return scores / functools.reduce(jnp.add, jnp.split(scores, labels, axis=1))


def _smooth(maps: Masks, sigma: float) -> Masks:
    """Applies the smoothness kernel, which separates by axis, normalisation included."""
    height, _, width = maps.shape
    radius = min(math.ceil(3 * sigma), max(height, width) - 1)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)

    def inverse_root_of_row_sums(length: int) -> Float[Array, " length"]:
        row_sums = np.convolve(np.ones(length), taps)[radius : radius + length]
        return jnp.asarray(row_sums**-0.5, jnp.float32)

    def convolve(padded: Float[Array, "..."], axis: int) -> Float[Array, "..."]:
        # Shifted slices, since XLA's depthwise convolution is slow on a CPU.
        terms = (
            tap * lax.slice_in_dim(padded, shift, shift + maps.shape[axis], axis=axis)
            for shift, tap in enumerate(taps.tolist())
        )
        return functools.reduce(jnp.add, terms)

    scale = inverse_root_of_row_sums(height)[:, None, None] * inverse_root_of_row_sums(width)
    # Padding between the two passes would be fused with the first and stop it from vectorising.
    padded = jnp.pad(scale * maps, ((radius, radius), (0, 0), (radius, radius)))
    return scale * convolve(convolve(padded, axis=0), axis=2)
