"""The one rule for how a network sees a photo, in training and in inference."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from pydantic.dataclasses import dataclass

from drjax.config import CHECKED, LIGHT_SIGMA, DataConfig, FramingName
from drjax.data.images import Coverage, Masks, Rgb, Size, as_masks
from drjax.data.retina import FLAT_COLOUR, NoRetinaError, Retina, find_retina
from drjax.data.views import (
    View,
    centred,
    flat_view,
    keep_lesions,
    padded_size,
    quadrants,
    resize_mask,
    retina_view,
    whole_view,
)
from drjax.errors import DrjaxError

_FRAME = (1024, 2048)
# With the padding to a multiple of 192, IDRiD's clipped retinas then waste few pixels.
_RETINA_DIAMETER = 1136


@dataclass(config=CHECKED, frozen=True)
class TypicalPhoto:
    """The training photos' height and width, and their retina's diameter, in pixels."""

    size: tuple[PositiveInt, PositiveInt]
    diameter: PositiveFloat

    def is_like(self, size: Sequence[int], diameter: float | None) -> bool:
        is_as_wide = diameter is None or abs(diameter / self.diameter - 1) < 0.1
        return tuple(size[:2]) == self.size and is_as_wide


@dataclasses.dataclass(frozen=True)
class Framing:
    """Decides the part of a photo that a network sees, and its scale.

    `full` keeps the photo's shape, `resized` makes it 1024x2048, and `patches` 2048x4096, which
    trains in quadrants. Under these, a photo unlike `typical` has its retina brought to the scale
    of that one's. `retina` takes the retina alone, at a fixed diameter, with its light evened out
    over `light_sigma` of that. `scale` multiplies all of those sizes.
    """

    name: FramingName = "full"
    scale: float = 1.0
    typical: TypicalPhoto | None = None
    light_sigma: float = LIGHT_SIGMA
    light_by_channel: float = 0.0

    @classmethod
    def of(cls, config: DataConfig) -> Framing:
        if config.framing != "retina":
            return cls(config.framing, config.scale)
        return cls("retina", config.scale, None, config.light_sigma, config.light_by_channel)

    @property
    def label(self) -> str:
        """A name that tells framings apart, for their caches."""
        label = self.name if self.scale == 1 else f"{self.name}_x{self.scale:g}"
        if self.light_sigma != LIGHT_SIGMA:
            label += f"_light{self.light_sigma:g}"
        if like := self.typical:
            label += f"_like_{like.size[1]}x{like.size[0]}_{like.diameter:.0f}"
        return label

    @property
    def gives_coverage(self) -> bool:
        """Whether a frame's masks say how much of each pixel is covered."""
        return self.name == "retina"

    @property
    def blank(self) -> tuple[int, int, int]:
        """The colour of all that lies outside the retina."""
        return FLAT_COLOUR if self.name == "retina" else (0, 0, 0)

    @property
    def frames_per_photo(self) -> int:
        return 4 if self.name == "patches" else 1

    @property
    def diameter(self) -> float:
        """The retina's diameter in pixels, under the `retina` framing."""
        return _RETINA_DIAMETER * self.scale

    @property
    def usual_diameter(self) -> float | None:
        """The diameter in pixels at which the network sees a retina, if that is known."""
        if self.name == "retina":
            return self.diameter
        if self.typical is None:
            return None
        return self.typical.diameter * min(np.divide(self.usual_size(), self.typical.size))

    def with_typical(self, typical: TypicalPhoto | None) -> Framing:
        return self if self.name == "retina" else dataclasses.replace(self, typical=typical)

    def size(self, native: Sequence[int]) -> Size:
        """Returns the height and width of a whole photo, or of a whole retina, once resized."""
        if self.name == "retina":
            return padded_size((self.diameter,) * 2, (self.diameter,) * 2)
        frame = native[:2] if self.name == "full" else _FRAME
        height, width = (max(1, round(side * self.scale)) for side in frame)
        return (2 * height, 2 * width) if self.name == "patches" else (height, width)

    def usual_size(self) -> Size:
        """Returns the `size` of the typical photo."""
        if self.name == "full" and not self.typical:
            raise DrjaxError("This model has no usual size of frame. Give --size=HEIGHTxWIDTH.")
        return self.size(self.typical.size if self.typical else ())

    def view(self, photo: Rgb, retina: Retina | None = None) -> View:
        """Returns the photo as the network sees it.

        Raises:
            NoRetinaError: under the `retina` framing. The others then take the whole photo.
        """
        if self.name == "retina":
            return flat_view(photo, retina or find_retina(photo), self)
        if self.typical:
            with contextlib.suppress(NoRetinaError):
                retina = retina or find_retina(photo)
                if not self.typical.is_like(photo.shape, retina.diameter):
                    stretch = np.divide(self.usual_size(), self.typical.size)
                    return retina_view(photo, retina, tuple(stretch * self.typical.diameter))
        return whole_view(photo, self.size(photo.shape))

    def frames(self, photo: Rgb, masks: Masks | Coverage) -> list[tuple[Rgb, Masks | Coverage]]:
        """Returns the photo's `view` with its masks, as the frames that a network trains on."""
        view = self.view(photo)
        if self.gives_coverage:
            return [(view.image, np.stack(list(map(view.coverage, masks))))]
        masks = as_masks(masks)
        if view.is_whole:
            image, resized = view.image, [resize_mask(mask, view.size) for mask in masks]
        else:
            # Whole frames share a batch, so the retina is set in a frame of the usual size.
            size = self.usual_size()
            image = centred(view.image, view.size, size)
            shares = (centred(view.coverage(mask), view.size, size) / 255 for mask in masks)
            resized = list(map(keep_lesions, shares))
        if self.name != "patches":
            return [(image, np.stack(resized))]
        parts = zip(quadrants(image, axis=0), quadrants(np.stack(resized), axis=1), strict=True)
        return [(np.asarray(pixels), np.asarray(truth)) for pixels, truth in parts]

    def instructions(self) -> list[str]:
        """Describes `view` in words, for a program that runs the network without drjax."""
        if self.name == "retina":
            sigma, divisor = self.light_sigma * self.diameter, "the light's mean over the channels"
            if own := self.light_by_channel:
                divisor = f"{own:g} * light + {1 - own:g} * {divisor}"
            return [
                "Find the retina, a convex region, and cut the photo to its bounding box.",
                f"Resize by area, so that the retina's circle is {self.diameter:g} pixels across.",
                "Erode the retina by a 7x7 square. Over its pixels alone, take each channel's "
                f"Gaussian average, with sigma {sigma:.1f} pixels: the light.",
                f"Inside it, a level becomes {FLAT_COLOUR} + 128 * (level - light) / "
                f"max({divisor}, 8), clipped to 0 and 255.",
                f"Fill the rest, and pad at the bottom and right, with {FLAT_COLOUR}. Nothing "
                "there is ever marked.",
            ]
        if self.typical or self.name != "full":
            size = "{} rows of {} pixels".format(*self.usual_size())
        else:
            size = f"{self.scale:g} times its size"
        return [
            f"Resize the whole photo by area to {size}. Its retina should be as large a part of it "
            "as in `preprocessing.typical`."
        ]
