"""Shows a frame of the `retina` framing as another camera would have taken it.

Such a frame holds each pixel's contrast against the light round it. Giving it a light again makes a
photo, which a camera's faults can act on before the light is evened out once more.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jaxtyping import Array, Float, PRNGKeyArray

from drjax.config import AugmentConfig
from drjax.data.retina import FLAT_COLOUR, light_divisor
from drjax.ops.blur import gaussian_blur

Image = Float[Array, "height width 3"]
Plane = Float[Array, "height width"]

_FLAT = np.array(FLAT_COLOUR, np.float32)
# The red, green and blue of a usual retina, over their mean. A frame no longer has its own.
_USUAL_LIGHT = np.array([1.8, 0.85, 0.35], np.float32)
_LIGHT_SPREAD = np.array([0.2, 0.2, 0.7], np.float32)
_DARKEST, _BRIGHTEST = 25, 140
_MOST_DEFOCUS = 2.4
_SPECKS = 3
_JPEG_BLOCK = 8
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])


class Camera(NamedTuple):
    """One example's camera. The same one takes its crop and its surroundings.

    Attributes:
        by_channel: the framing's `light_by_channel`.
    """

    key: PRNGKeyArray
    config: AugmentConfig
    by_channel: float

    def take(self, frame: Image, spacing: int = 1) -> Image:
        """Returns the frame as this camera gives it.

        Args:
            spacing: how many times coarser than the crop this frame is. Fine faults would vanish
                in a coarser one, so it gets none.
        """
        config = self.config
        choice_key, dust_key, glow_key, tone_key, sensor_key = jax.random.split(self.key, 5)
        shares = np.array([config.camera, config.dust, config.reflections])
        is_other, is_dusty, has_glow = jax.random.uniform(choice_key, (3,)) < shares
        contrast = (frame - _FLAT) / 128 * light_divisor(_USUAL_LIGHT, self.by_channel)
        scene = jnp.asarray(_USUAL_LIGHT + contrast)
        if config.dust and spacing == 1:
            scene *= jnp.where(is_dusty, _dust(dust_key, frame.shape[:2]), 1)
        if config.reflections:
            scene += has_glow * _reflection(glow_key, frame.shape[:2], spacing)
        unchanged = self._flattened(scene, _USUAL_LIGHT)
        if not config.camera:
            return unchanged
        photo, light = (_exposed(tone_key, each) for each in (scene, _USUAL_LIGHT))
        photo = _recorded(sensor_key, photo) if spacing == 1 else jnp.minimum(photo, 255)
        return jnp.where(is_other, self._flattened(photo, jnp.minimum(light, 255)), unchanged)

    def _flattened(self, photo: Image, light: Float[Array | np.ndarray, " 3"]) -> Image:
        contrast = (photo - light) / light_divisor(jnp.asarray(light), self.by_channel)
        return jnp.clip(_FLAT + 128 * contrast, 0, 255)


def _exposed(key: PRNGKeyArray, scene: Float[Array | np.ndarray, "... 3"]) -> Float[Array, "... 3"]:
    """Gives a scene a brightness, a white balance, a gamma and some haze, in levels of 255."""
    colour_key, key = jax.random.split(key)
    brightness, gamma, haze = jax.random.uniform(key, (3,))
    light = _USUAL_LIGHT * jnp.exp(_LIGHT_SPREAD * jax.random.uniform(colour_key, (3,), minval=-1))
    level = _DARKEST + (_BRIGHTEST - _DARKEST) * brightness
    reflectance = jnp.maximum(scene / _USUAL_LIGHT, 0.01) ** jnp.exp(0.7 * gamma - 0.35)
    veil = 0.35 * haze**3
    return level * ((1 - veil) * reflectance * light / light.mean() + veil)


def _recorded(key: PRNGKeyArray, photo: Image) -> Image:
    """Adds defocus, sensor noise, a lower resolution, clipping and JPEG. Mild ones are common."""
    noise_key, key = jax.random.split(key)
    defocus, grain, coarseness, compression = jax.random.uniform(key, (4,)) ** 2
    photo = gaussian_blur(photo, _MOST_DEFOCUS * defocus, reach=6)
    noise = jax.random.uniform(noise_key, photo.shape, minval=-(3**0.5), maxval=3**0.5)
    photo = gaussian_blur(photo + 1.8 * grain * noise, 0.9 * coarseness, reach=2)
    return jnp.round(_compressed(jnp.clip(photo, 0, 255), 0.1 + 3 * compression))


def _compressed(photo: Image, step: Float[Array, ""]) -> Image:
    """Rounds each block's cosine waves as JPEG does: the finer and the coloured ones most."""
    height, width, _ = photo.shape
    edges = (0, -height % _JPEG_BLOCK), (0, -width % _JPEG_BLOCK), (0, 0)
    padded = jnp.pad(photo, edges, mode="edge")
    blocks = padded.reshape(-1, _JPEG_BLOCK, padded.shape[1] // _JPEG_BLOCK, _JPEG_BLOCK, 3)
    waves = scipy.fft.dct(np.eye(_JPEG_BLOCK), axis=0, norm="ortho")
    fineness = np.add.outer(*[np.arange(_JPEG_BLOCK)] * 2)[:, None, :, None]
    steps = step * (1 + fineness * np.array([0.5, 1.5, 1.5]))
    exact = jax.lax.Precision.HIGHEST
    spectra = jnp.einsum("ui,vj,kc,yixjc->yuxvk", waves, waves, _TO_YCBCR, blocks, precision=exact)
    rounded, to_rgb = jnp.round(spectra / steps) * steps, np.linalg.inv(_TO_YCBCR)
    blocks = jnp.einsum("ui,vj,ck,yuxvk->yixjc", waves, waves, to_rgb, rounded, precision=exact)
    return blocks.reshape(padded.shape)[:height, :width]


def _dust(key: PRNGKeyArray, size: tuple[int, ...]) -> Image:
    """Returns the share of the light that passes a few specks of dust.

    They follow the specks of IDRiD's and HRF's cameras: flat discs, some with a paler centre or a
    bright ring, that dim red by over a third as much as green, and blue by more. Blood spares red.
    """

    def speck(key: PRNGKeyArray) -> Image:
        shape_key, key = jax.random.split(key)
        width, depth, red, blue, softness, hollow, ring = jax.random.uniform(key, (7,))
        radius = 2 + 6 * width**2
        distance = _ellipse(shape_key, size, 1, reach=min(size) / 2) / radius
        disc = jax.nn.sigmoid((1 - distance) * radius / (0.4 + 0.7 * softness))
        profile = disc * (1 - 0.6 * hollow**2 * jnp.exp(-4 * distance**2))
        profile -= 0.2 * ring * jnp.exp(-8 * (distance - 1.5) ** 2)
        colour = jnp.array([0.4 + 0.6 * red**2, 1, 1 + 0.6 * blue])
        return 1 - (0.04 + 0.11 * depth) * profile[..., None] * colour

    return jax.vmap(speck)(jax.random.split(key, _SPECKS)).prod(0)


def _reflection(key: PRNGKeyArray, size: tuple[int, ...], spacing: int) -> Image:
    """Returns a patch of pale light from the lens, which lies over the vessels and hides none."""
    shape_key, colour_key, key = jax.random.split(key, 3)
    width, strength, softness = jax.random.uniform(key, (3,))
    distance = _ellipse(shape_key, size, spacing, reach=80) / (10 + 70 * width**2)
    patch = jax.nn.sigmoid((1 - distance) / (0.05 + 0.25 * softness))
    colour = jax.random.uniform(colour_key, (3,), minval=0.6, maxval=1.2)
    return (0.05 + 0.4 * strength**2) * patch[..., None] * colour


def _ellipse(key: PRNGKeyArray, size: tuple[int, ...], spacing: int, reach: float) -> Plane:
    """Returns the stretched distance from a random point within `reach` of the frame's centre."""
    down, across, turn, stretch = jax.random.uniform(key, (4,), minval=-1)
    rows, columns = ((np.arange(side) - (side - 1) / 2) * spacing for side in size)
    y, x = rows[:, None] - reach * down, columns - reach * across
    cos, sin, longer = jnp.cos(np.pi * turn), jnp.sin(np.pi * turn), jnp.exp(0.5 * stretch**3)
    return jnp.sqrt(((cos * x + sin * y) / longer) ** 2 + ((cos * y - sin * x) * longer) ** 2)
