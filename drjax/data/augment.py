"""Augmentation and normalisation. They run inside the jitted step, on its device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray, Shaped

from drjax.config import AugmentConfig
from drjax.data.camera import Camera
from drjax.ops.blur import gaussian_blur

Image = Float[Array, "height width 3"]

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32) * 255
_BLUR_REACH = 3


def normalise(images: Shaped[ArrayLike, "... 3"]) -> Float[Array, "... 3"]:
    """Turns RGB levels of 0 to 255 into what the networks take: ImageNet's standard scores."""
    return (jnp.asarray(images, jnp.float32) - _IMAGENET_MEAN) / _IMAGENET_DEVIATION


class Warp(NamedTuple):
    """One example's move: flips, a rotation and zoom about the centre, a shift, then a trim.

    Pairs are (rows, columns). A part that the config turns off is None and costs nothing.
    """

    flips: Bool[Array, " 2"] | None
    rotation: Float[Array, "2 2"] | None
    shift: Float[Array, " 2"]
    zoom: Float[Array, ""] | float = 1.0
    margin: int = 0  # Trimmed from every side.
    sharp: Bool[Array, ""] | bool = False  # Whether this example is spared all that blurs.

    @classmethod
    def draw(
        cls, key: PRNGKeyArray, size: tuple[int, ...], config: AugmentConfig, margin: int = 0
    ) -> Warp:
        uniform = jax.random.uniform(key, (5,), minval=-1)
        angle = jnp.deg2rad(config.rotation) * uniform[2]
        zoom = jnp.exp(config.zoom * jax.random.uniform(jax.random.fold_in(key, 1), minval=-1))
        # Quarter turns move whole pixels, where any other angle or a zoom blurs them.
        sharp = jax.random.bernoulli(jax.random.fold_in(key, 2), config.sharp_share)
        angle = jnp.where(sharp, jnp.round(angle / (np.pi / 2)) * np.pi / 2, angle)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        moves = config.rotation or config.translation or config.zoom
        return cls(
            flips=uniform[:2] > 0 if config.flips else None,
            rotation=jnp.array([[cos, -sin], [sin, cos]]) if moves else None,
            shift=jnp.round(config.translation * uniform[3:] * (np.array(size) - 2 * margin)),
            zoom=jnp.where(sharp, 1, zoom),
            margin=margin,
            sharp=sharp,
        )

    def coarser(self, factor: int) -> Warp:
        """Returns the same move, without the trim, for a copy that is `factor` times smaller."""
        return self._replace(shift=self.shift / factor, margin=0)

    def move(
        self, x: Shaped[Array, "height width"], smooth: bool = False
    ) -> Shaped[Array, "rows columns"]:
        """Moves one plane, bilinearly into float32 if `smooth`.

        What comes from outside is zero, or with a margin the nearest pixel.
        """
        size = tuple(side - 2 * self.margin for side in x.shape)
        if self.rotation is None:
            x = x[self.margin :, self.margin :][: size[0], : size[1]]
            if self.flips is not None:
                x = jnp.where(self.flips[0], x[::-1], x)
                x = jnp.where(self.flips[1], x[:, ::-1], x)
            return x.astype(jnp.float32) if smooth else x
        offsets = jnp.moveaxis(jnp.indices(size), 0, -1) - (np.array(size) - 1) / 2 - self.shift
        back = self.rotation * (1 if self.flips is None else 1 - 2 * self.flips) / self.zoom
        # Sums of products, since a GPU's matrix product would round the coordinates.
        sources = [
            (offsets * back[:, i]).sum(-1) + (side - 1) / 2 for i, side in enumerate(x.shape)
        ]
        mode = "nearest" if self.margin else "constant"
        moved = map_coordinates(x.astype(jnp.float32), sources, order=int(smooth), mode=mode)
        return moved if smooth else moved.astype(x.dtype)

    def move_image(self, image: Shaped[Array, "height width 3"], blank: ArrayLike = 0) -> Image:
        """Moves an image. What comes from outside has the colour `blank`."""
        return jax.vmap(lambda plane: self.move(plane, smooth=True), -1, -1)(image - blank) + blank

    def move_boxes(
        self, boxes: Float[Array, "boxes 4"], size: tuple[int, ...]
    ) -> Float[Array, "boxes 4"]:
        """Returns the bounds of the moved (x0, y0, x1, y1) boxes, clipped to `size`."""
        half = np.array(size) / 2
        corners = boxes[:, np.array([[1, 0], [1, 2], [3, 0], [3, 2]])] - half - self.margin
        if self.flips is not None:
            corners = jnp.where(self.flips, -corners, corners)
        if self.rotation is not None:
            corners = (corners[..., None, :] * self.rotation).sum(-1) * self.zoom + self.shift
        corners = jnp.clip(corners + half, 0, 2 * half)[..., ::-1]
        return jnp.concatenate([corners.min(1), corners.max(1)], axis=-1)


class Augmented(NamedTuple):
    image: Image
    warp: Warp  # For the truth to follow.
    surroundings: Image | None


def augment(
    key: PRNGKeyArray,
    image: Shaped[Array, "height width 3"],
    config: AugmentConfig,
    margin: int = 0,
    coarse: Image | None = None,
    light_by_channel: float = 0.0,
) -> Augmented:
    """Moves, trims and recolours an image, and a `coarse` copy of it that keeps its margin."""
    warp_key, colour_key = jax.random.split(key)
    warp = Warp.draw(warp_key, image.shape[:2], config, margin)

    def retaken(moved: Image, spacing: int = 1) -> Image:
        if config.camera or config.dust or config.reflections:
            camera = Camera(jax.random.fold_in(key, 3), config, light_by_channel)
            moved = camera.take(moved, spacing)
        return _recolour(colour_key, moved, config)

    if coarse is not None:
        spacing = len(image) // len(coarse)
        coarse = retaken(warp.coarser(spacing).move_image(coarse, _IMAGENET_MEAN), spacing)
    image = retaken(warp.move_image(image))
    image = jnp.where(warp.sharp, image, _degrade(jax.random.fold_in(key, 2), image, config))
    return Augmented(image, warp, coarse)


def _recolour(key: PRNGKeyArray, image: Image, config: AugmentConfig) -> Image:
    if config.colour:
        # Exposure moves all channels alike, and white balance each by half as much.
        exposure, *balance = config.colour * jax.random.uniform(key, (4,), minval=-1)
        image = jnp.minimum(image * jnp.exp(exposure + jnp.array(balance) / 2), 255)
    if config.contrast:
        # Cameras differ in overall contrast, in each channel's, and in how channels overlap.
        draws = config.contrast * jax.random.uniform(jax.random.fold_in(key, 1), (13,), minval=-1)
        mixing = jnp.diag(jnp.exp(0.7 * draws[1:4])) + 0.25 * draws[4:].reshape(3, 3)
        centred = jnp.exp(draws[0]) * (image - _IMAGENET_MEAN)
        mixed = sum(centred[..., channel, None] * mixing[channel] for channel in range(3))
        image = jnp.clip(mixed + _IMAGENET_MEAN, 0, 255)
    return image


def _degrade(key: PRNGKeyArray, image: Image, config: AugmentConfig) -> Image:
    """Imitates other sensors and lenses. Mild amounts are the commonest."""
    amounts_key, noise_key = jax.random.split(key)
    grain, width, direction = jax.random.uniform(amounts_key, (3,))
    if config.noise:
        noise = jax.random.uniform(noise_key, image.shape, minval=-(3**0.5), maxval=3**0.5)
        image += config.noise * grain**2 * noise
    if config.blur:
        blurred = gaussian_blur(image, config.blur * width, _BLUR_REACH)
        image = jnp.where(direction < 0.5, blurred, 2 * image - blurred)
    return image
