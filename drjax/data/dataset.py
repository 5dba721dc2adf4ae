"""The two types that every layout, cache and command shares: a sample and a data set."""

import dataclasses
import statistics
from collections.abc import Callable, Sequence
from importlib.resources.abc import Traversable

import numpy as np

from drjax.classes import is_disc, positions
from drjax.data.framing import Framing, TypicalPhoto
from drjax.data.images import Coverage, Masks, Rgb, Size

# The split of a data set that declares none.
UNSPLIT = "unsplit"


@dataclasses.dataclass(frozen=True)
class Sample:
    """A photo with its masks, or a frame cut from one. Its pixels are decoded on request.

    Attributes:
        checksum: changes when the photo, a mask or anything that is declared of them does.
        annotated: for each class, whether its mask is known. An unknown mask is empty.
        read_masks: takes the image's size, and returns a mask for each class.
        file: the photo's own file, if it has one.
        patient: empty if unknown.
        healthy: whether the photo is declared free of every kind of lesion.
        unlabelled: whether it has no masks and is not known to be healthy. Any masks that such a
            sample has are a teacher's.
        absent: the kinds of lesion that its grade rules out.
    """

    name: str
    split: str
    checksum: str
    annotated: tuple[bool, ...]
    read_image: Callable[[], Rgb] = dataclasses.field(compare=False, repr=False)
    read_masks: Callable[[Size], Masks | Coverage] = dataclasses.field(compare=False, repr=False)
    file: Traversable | None = dataclasses.field(default=None, compare=False)
    patient: str = ""
    healthy: bool = False
    unlabelled: bool = False
    absent: tuple[str, ...] = ()

    # The cache measures these, so that splitting and sampling need not decode anything.
    source: str = ""  # The key of its data set.
    key: str = ""  # Its own, in the cache.
    size: Size = (0, 0)
    pixels: tuple[int, ...] = ()  # The marked pixels of each class.
    digest: str = ""  # Recognises the same file under another name.
    perceptual_hash: str = ""  # Recognises the photo once it is resized or saved again.
    diameter: float | None = None  # The retina's, if one was found.

    @property
    def has_masks(self) -> bool:
        """Whether somebody has drawn this photo's masks."""
        return not (self.healthy or self.unlabelled)

    def read(self) -> tuple[Rgb, Masks | Coverage]:
        """Decodes the image and its masks."""
        image = self.read_image()
        return image, self.read_masks((image.shape[0], image.shape[1]))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Samples whose masks follow the order of `classes`.

    Attributes:
        problems: the faults that a reader found in the layout. They are reported together with
            those that show only when the files are decoded.
        unused: the files in its folder that are neither read nor declared as ignored.
        location: the folder or file that it was read from, if any.
        unlabelled: the photos that only a teacher can label. A reader lists them among `samples`,
            and `open_dataset` moves them here, so that none is split or scored.
    """

    name: str
    classes: tuple[str, ...]
    samples: Sequence[Sample]
    problems: Sequence[str] = ()
    unused: Sequence[str] = ()
    location: str = ""
    unlabelled: Sequence[Sample] = ()

    def with_classes(self, classes: Sequence[str]) -> Dataset:
        """Returns the cached samples with a mask for each of `classes`, in any spelling.

        A class that this data set lacks is not annotated, except for lesions in a healthy photo.
        """
        sources = positions(classes, self.classes)
        if sources == list(range(len(self.classes))):
            return dataclasses.replace(self, classes=tuple(classes))
        samples = [_reordered(sample, classes, sources) for sample in self.samples]
        return dataclasses.replace(self, classes=tuple(classes), samples=samples)


def fit_framing(
    framing: Framing, training: Sequence[Sample], inherited: TypicalPhoto | None = None
) -> Framing:
    """Sets the typical photo: the inherited one, or that of a few photos of the commonest size."""
    if inherited or not training:
        return framing.with_typical(inherited)
    size = statistics.mode(sample.size for sample in training)
    diameters = [sample.diameter for sample in training if sample.size == size][:3]
    if None in diameters:
        return framing
    return framing.with_typical(TypicalPhoto(size, statistics.median(filter(None, diameters))))


def _reordered(sample: Sample, classes: Sequence[str], sources: Sequence[int | None]) -> Sample:
    def read_masks(size: Size) -> Masks | Coverage:
        masks = sample.read_masks(size)
        blank = np.zeros_like(masks[0])
        return np.stack([blank if source is None else masks[source] for source in sources])

    if sample.healthy:
        annotated = tuple(not is_disc(name) for name in classes)
    else:
        annotated = tuple(source is not None and sample.annotated[source] for source in sources)
    pixels = tuple(0 if source is None else sample.pixels[source] for source in sources)
    return dataclasses.replace(sample, annotated=annotated, pixels=pixels, read_masks=read_masks)
