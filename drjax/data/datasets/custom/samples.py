"""Turns a custom data set's paired files into samples, with classes, names and patients."""

import dataclasses
import functools
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from PIL import Image

from drjax._io.files import read_file
from drjax.classes import BACKGROUND, CLASSES, NAME_PATTERN, is_disc, kind, merged
from drjax.data.dataset import UNSPLIT, Sample
from drjax.data.datasets.custom.description import FILE, Description
from drjax.data.datasets.custom.folders import PhotoFiles
from drjax.data.datasets.custom.manifest import is_patient
from drjax.data.datasets.custom.places import place_of
from drjax.data.datasets.files import Layer, class_layer, crc, sample_of_files
from drjax.data.datasets.patients import EYE, guess_patients
from drjax.data.masks import Legend, decode_classes, decode_mask
from drjax.errors import DrjaxError, noting, unknown

# Stored runs know their data by checksums, which hold a patient's name. So checksums take it by
# this fixed pattern, as in 12_left and 12/right, and not from `guess_patients`, which may improve.
_BEFORE_THE_EYE = re.compile(rf"^(.+?)(?:[ _/-]|(?<=\d)){EYE}(?:[ _-]?\d+)?$")


def classes_in(legends: Iterable[Legend]) -> list[str]:
    return list(dict.fromkeys(c for legend in legends for marks in legend.values() for c in marks))


class SampleMaker:
    """Settles a data set's classes, and then makes its samples. Faults go to `problems`.

    Args:
        legends: those of annotation tools, by their files' paths.
        found: the classes that the files or a manifest's columns name.
    """

    def __init__(
        self,
        root: Traversable,
        declared: Description,
        legends: Mapping[PurePosixPath, Legend],
        found: Iterable[str],
        problems: list[str],
    ) -> None:
        self._toml, self._declared, self._problems = root / FILE, declared, problems
        self._legends = {path.parent: legend for path, legend in legends.items()}
        named = classes_in([declared.named_levels, *legends.values()])
        names = [n for n in (*(declared.classes or found), *named) if kind(n) != BACKGROUND]
        for name in sorted({name for name in names if not re.fullmatch(NAME_PATTERN, name)}):
            problems.append(
                f"{name!r} in {root} can't name a class. Use up to 40 letters, digits, spaces, - "
                "and _, starting with a letter."
            )
        every = merged({name for name in names if re.fullmatch(NAME_PATTERN, name)})
        self._spelt = {kind(name): name for name in every}
        for name in declared.ungraded:
            if kind(name) not in (*self._spelt, *CLASSES):
                problems.append(f"{self._toml}: {unknown('ungraded class', name, every)}")
        left_out = set(map(kind, declared.ungraded))
        self.classes = tuple(name for name in every if kind(name) not in left_out)
        self._decode = functools.partial(decode_mask, legend=self._respelt(declared.named_levels))
        self._palettes: dict[tuple[int, ...], tuple[int, Traversable]] = {}

    def samples(self, entries: Sequence[PhotoFiles], *, checks_patients: bool) -> list[Sample]:
        """Makes the samples. `checks_patients` puts a manifest's patients in their checksums."""
        bare = (e.indexed[1] for e in entries if e.indexed and not self._legend_of(e.indexed[0]))
        if example := next(bare, None):
            self._problems.append(
                f"{example} names no class. For indexed masks, list the classes of 1, 2, ... in "
                f'{self._toml}, as in: classes = ["MA", "HE"]'
            )
        if any(entry.split for entry in entries):
            self._problems += [
                f"{entry.photo} is in no split, though other photos are. Give it one."
                for entry in entries
                if not entry.split
            ]
        samples = []
        for entry, name, patient in zip(
            entries, _names(entries), self._patients(entries), strict=True
        ):
            with noting(self._problems):
                sample = self._sample(entry, name, entry.patient if checks_patients else "")
                samples.append(dataclasses.replace(sample, name=name, patient=patient))
        return sorted(samples, key=lambda sample: (sample.split, sample.name))

    def _patients(self, entries: Sequence[PhotoFiles]) -> list[str]:
        names = [(place_of(entry.path).others, entry.path.stem) for entry in entries]
        listed = [entry.patient if is_patient(entry.patient) else "" for entry in entries]
        if (pattern := self._declared.patient) is not None:
            found = [self._declared.patient_of(*name, pattern) for name in names]
            if pattern.pattern and not any(found + listed):
                self._problems.append(f"{self._toml}: `patient` matches the name of no photo.")
        else:
            found, doubt = guess_patients(names)
            if doubt and not any(listed):
                self._problems.append(
                    f"By their names, {doubt}. Say how to find patients in {self._toml}, as in "
                    "patient = '^([^_/]+)[_/]', or to split by photo, add there: patient = ''"
                )
        return [given or guess for given, guess in zip(listed, found, strict=True)]

    def _sample(self, entry: PhotoFiles, name: str, patient: str) -> Sample:
        if lacking := [each for each in entry.unannotated if kind(each) not in self._spelt]:
            raise DrjaxError(
                f"{entry.path} has the ungraded class {lacking[0]!r}, which the data set lacks."
            )
        masks: dict[str, Traversable] = {}
        for class_name, file in self._kept(entry.masks):
            if class_name in masks:
                raise DrjaxError(f"{file} and {masks[class_name]} mark the same. Remove one.")
            masks[class_name] = file
        left_out = set(map(kind, entry.unannotated))
        # An eye has a disc, so a photo without its mask was not annotated for it.
        has_disc = entry.indexed or any(map(is_disc, entry.classes))
        unannotated = [
            each
            for each in self.classes
            if kind(each) in left_out or (is_disc(each) and not has_disc)
        ]
        above, levels = place_of(entry.path).others, self._declared.legend
        patient = patient or self._declared.patient_of(above, entry.path.stem, _BEFORE_THE_EYE)
        facts = {"name": name, "patient": patient, "ungraded": unannotated}
        return sample_of_files(
            entry.photo,
            entry.split or UNSPLIT,
            masks,
            classes=self.classes,
            unannotated=unannotated,
            layers=self._layers(entry, masks),
            decode=self._decode,
            declared=f"{self.classes}:{facts}{levels or ''}",
        )

    def _layers(self, entry: PhotoFiles, masks: Mapping[str, Traversable]) -> list[Layer]:
        layers = [class_layer(*part, self._decode) for part in self._kept(entry.parts)]
        masked = set(masks)
        if entry.indexed and (legend := self._legend_of(entry.indexed[0])):
            layers.insert(0, self._indexed_layer(entry.indexed[1], legend))
            masked.update(classes_in([legend]))
        for outlines in entry.outlines:
            # A mask beside outlines of its class was made from them, and perhaps corrected since.
            spelling = {
                name: spelt
                for name in outlines.shapes
                for spelt, _ in self._kept([(name, outlines.file)])
                if spelt not in masked
            }
            layers += [outlines.layer(spelling)] if spelling else []
        return layers

    def _kept(self, masks: Iterable[tuple[str, Traversable]]) -> list[tuple[str, Traversable]]:
        """Returns the files of the classes that are kept, under the data set's spelling."""
        kept = []
        for name, file in masks:
            if kind(name) == BACKGROUND or not re.fullmatch(NAME_PATTERN, name):
                continue
            if kind(name) not in self._spelt:
                raise DrjaxError(
                    f"{file} is of the class {name}, which {FILE} lacks. Add it to `classes`, and "
                    "to `ungraded` too if you don't want it."
                )
            if (spelt := self._spelt[kind(name)]) in self.classes:
                kept.append((spelt, file))
        return kept

    def _legend_of(self, mask: PurePosixPath) -> Legend:
        """Returns the nearest tool's legend, or else the order of `classes`, under `legend`."""
        own = (self._legends[folder] for folder in mask.parents if folder in self._legends)
        return self._respelt({**next(own, self._declared.indices), **self._declared.named_levels})

    def _respelt(self, legend: Legend) -> Legend:
        return {k: tuple(self._spelt.get(kind(n), n) for n in v) for k, v in legend.items()}

    def _indexed_layer(self, file: Traversable, legend: Legend) -> Layer:
        names = tuple(classes_in([legend]))
        if all(isinstance(key, int) for key in legend):
            self._check_palette(file, legend)
        is_counted = legend == {index: (name,) for index, name in enumerate(names, 1)}
        return Layer(
            file,
            f"{names if is_counted else legend}:{crc(file)}",
            lambda _: decode_classes(read_file(file), str(file), names, legend),
        )

    def _check_palette(self, file: Traversable, legend: Legend) -> None:
        """Refuses masks whose palettes were reordered, which would swap their classes."""
        try:
            image = Image.open(io.BytesIO(read_file(file)))
            palette = image.getpalette() or [] if image.mode == "P" else []
        except OSError, SyntaxError, ValueError, Image.DecompressionBombError:
            return  # Decoding it will name the cause.
        colours = [tuple(palette[at : at + 3]) for at in range(0, len(palette), 3)]
        for index, colour in enumerate(colours):
            if legend.get(index) and any(colour) and colours.count(colour) == 1:
                first, other = self._palettes.setdefault(colour, (index, file))
                if first != index:
                    name = f"#{bytes(colour).hex()}"
                    raise DrjaxError(
                        f"{file} has the colour {name} at index {index}, and {other} at {first}. "
                        f'Say what each means in {FILE}, as in: legend = {{ "{name}" = "CLASS" }}'
                    )


def _names(entries: Sequence[PhotoFiles]) -> list[str]:
    """Names each photo by its path, without the folders that all share or that name a role.

    Its split is named only where names repeat from one to another.
    """
    paths = [(*place_of(entry.path).others, entry.path.name) for entry in entries]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    short = ["/".join(path) for path in paths]
    with_split = [f"{entry.split}/{name}" for entry, name in zip(entries, short, strict=True)]
    for names in (short, with_split):
        if max(Counter(names).values()) == 1:
            return names
    return [str(entry.path) for entry in entries]
