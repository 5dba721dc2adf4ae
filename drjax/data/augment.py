"""Augmentation and normalisation. They run inside the jitted step, on its device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from drjax.config import AugmentConfig

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32) * 255


def normalise(images: Shaped[ArrayLike, "... 3"]) -> Float[Array, "... 3"]:
    """From RGB levels of 0 to 255 to what the networks take: ImageNet's standard scores."""
    return (jnp.asarray(images, jnp.float32) - _IMAGENET_MEAN) / _IMAGENET_DEVIATION


class Warp(NamedTuple):
    """One example's move: flips, then a rotation about the centre, then a shift.

    Pairs are (rows, columns). A part that the config turns off is None and costs nothing.
    """

    flips: Bool[Array, " 2"] | None
    rotation: Float[Array, "2 2"] | None
    shift: Float[Array, " 2"]

    @classmethod
    def draw(cls, key: PRNGKeyArray, size: tuple[int, ...], config: AugmentConfig) -> "Warp":
        uniform = jax.random.uniform(key, (5,), minval=-1)
        angle = jnp.deg2rad(config.rotation) * uniform[2]
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        moves = config.rotation or config.translation
        return cls(
            flips=uniform[:2] > 0 if config.flips else None,
            rotation=jnp.array([[cos, -sin], [sin, cos]]) if moves else None,
            shift=jnp.round(config.translation * uniform[3:] * np.array(size)),
        )

    def move(
        self, x: Shaped[Array, "height width"], smooth: bool = False
    ) -> Shaped[Array, "height width"]:
        """Moves one plane, bilinearly if `smooth`. What comes from outside it is zero."""
        if self.flips is not None:
            x = jnp.where(self.flips[0], x[::-1], x)
            x = jnp.where(self.flips[1], x[:, ::-1], x)
        if self.rotation is None:
            return x
        centre = (np.array(x.shape) - 1) / 2
        offsets = jnp.moveaxis(jnp.indices(x.shape), 0, -1) - centre - self.shift
        # Sums of products, since a GPU's matrix product would round the coordinates.
        sources = [(offsets * self.rotation[:, axis]).sum(-1) + centre[axis] for axis in range(2)]
        return map_coordinates(x.astype(jnp.float32), sources, order=int(smooth)).astype(x.dtype)

    def move_boxes(
        self, boxes: Float[Array, "boxes 4"], size: tuple[int, ...]
    ) -> Float[Array, "boxes 4"]:
        """The bounds of the moved (x0, y0, x1, y1) boxes, clipped to the frame."""
        half = np.array(size) / 2
        corners = boxes[:, np.array([[1, 0], [1, 2], [3, 0], [3, 2]])] - half
        if self.flips is not None:
            corners = jnp.where(self.flips, -corners, corners)
        if self.rotation is not None:
            corners = (corners[..., None, :] * self.rotation).sum(-1) + self.shift
        corners = jnp.clip(corners + half, 0, 2 * half)[..., ::-1]
        return jnp.concatenate([corners.min(1), corners.max(1)], axis=-1)


def augment(
    key: PRNGKeyArray, image: Shaped[Array, "height width 3"], config: AugmentConfig
) -> tuple[Float[Array, "height width 3"], Warp]:
    """A moved and recoloured image, with the warp for its truth to follow."""
    warp_key, colour_key = jax.random.split(key)
    warp = Warp.draw(warp_key, image.shape[:2], config)
    image = image.astype(jnp.float32)
    if config.colour:
        # Exposure moves all channels alike, and white balance each by half as much.
        exposure, *balance = config.colour * jax.random.uniform(colour_key, (4,), minval=-1)
        image = jnp.minimum(image * jnp.exp(exposure + jnp.array(balance) / 2), 255)
    return jax.vmap(lambda plane: warp.move(plane, smooth=True), -1, -1)(image), warp
