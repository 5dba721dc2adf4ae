"""The size at which a network sees a photo, and the frames that it is cut into."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped, UInt8
from pydantic.dataclasses import dataclass

from drjax.config import CHECKED, LIGHT_SIGMA, DataConfig, FramingName
from drjax.ops.resize import resize

Size = tuple[int, int]

_FRAME = (1024, 2048)
# With the padding to a multiple of 192, IDRiD's clipped retinas then waste few pixels.
_RETINA_DIAMETER = 1136


@dataclass(config=CHECKED, frozen=True)
class TypicalPhoto:
    """The training photos' height and width, and their retina's diameter, in pixels."""

    size: tuple[int, int]
    diameter: float

    def is_like(self, size: Sequence[int], diameter: float | None) -> bool:
        is_as_wide = diameter is None or abs(diameter / self.diameter - 1) < 0.1
        return tuple(size[:2]) == self.size and is_as_wide


@dataclasses.dataclass(frozen=True)
class Framing:
    """`full` keeps the photo's shape, `resized` makes one 1024x2048 frame, `patches` four.

    `retina` is the retina alone, at a fixed diameter, with its light evened out over `light_sigma`
    of that. `scale` multiplies those sizes. The others first redraw a photo unlike `typical`.
    """

    name: FramingName = "full"
    scale: float = 1.0
    typical: TypicalPhoto | None = None
    light_sigma: float = LIGHT_SIGMA

    @classmethod
    def of(cls, config: DataConfig) -> "Framing":
        return cls(config.framing, config.scale, light_sigma=config.light_sigma)

    @property
    def label(self) -> str:
        label = self.name if self.scale == 1 else f"{self.name}_x{self.scale:g}"
        if self.is_flat and self.light_sigma != LIGHT_SIGMA:
            label += f"_light{self.light_sigma:g}"
        if like := self.typical:
            label += f"_like_{like.size[1]}x{like.size[0]}_{like.diameter:.0f}"
        return label

    @property
    def is_flat(self) -> bool:
        """Whether frames are the retina alone with even light, and masks are each pixel's share."""
        return self.name == "retina"

    @property
    def grid(self) -> int:
        """Frames along each side."""
        return 2 if self.name == "patches" else 1

    @property
    def diameter(self) -> float:
        """Of the retina, under the `retina` framing."""
        return _RETINA_DIAMETER * self.scale

    def size(self, native: tuple[int, ...]) -> Size:
        """Height and width of the whole resized photo, under the other framings."""
        frame = native[:2] if self.name == "full" else _FRAME
        height, width = (self.grid * max(1, round(side * self.scale)) for side in frame)
        return height, width


@functools.partial(jax.jit, static_argnums=1)
def resize_photo(
    image: UInt8[Array, "height width 3"], size: Size
) -> UInt8[Array, "rows columns 3"]:
    return jnp.round(resize(image, size, axes=(0, 1))).astype(jnp.uint8)


@functools.partial(jax.jit, static_argnums=1)
def resize_mask(mask: Bool[Array, "height width"], size: Size) -> Bool[Array, "rows columns"]:
    """Keeps the half-covered pixels, and one of each lesion too small to cover any."""
    coverage = resize(mask, size)
    is_peak = (coverage > 1e-4) & (coverage >= _neighbourhood_maximum(coverage))
    return (coverage >= 0.5) | is_peak


@functools.partial(jax.jit, static_argnums=(1, 2))
def cut(x: Shaped[Array, "..."], grid: int, axis: int = 0) -> list[Shaped[Array, "..."]]:
    """`grid` by `grid` frames in reading order; `axis` is the height, and the next the width."""
    return [frame for row in jnp.split(x, grid, axis) for frame in jnp.split(row, grid, axis + 1)]


def _neighbourhood_maximum(x: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    x = jnp.pad(x, 1)
    x = jnp.maximum(jnp.maximum(x[:-2], x[1:-1]), x[2:])
    return jnp.maximum(jnp.maximum(x[:, :-2], x[:, 1:-1]), x[:, 2:])
