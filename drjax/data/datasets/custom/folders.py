"""Pairs photos with their masks and outlines, by the names of their files and folders."""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from drjax._io.files import read_file
from drjax.classes import CLASSES, is_disc, kind
from drjax.data.datasets.custom.places import MASK, PHOTO, SPLIT_NAMES, is_generic, place_of
from drjax.data.datasets.custom.polygons import Outlines, are_boxes, read_outlines
from drjax.data.datasets.patients import EYE
from drjax.data.listing import Files, is_image, may_be_photo
from drjax.errors import DrjaxError, noting

# Folders such as `fov_masks` and `unlabelled_images`, which hold no part of a data set.
_BESIDE_THE_SET = re.compile(
    r"fov|roi|field|un(labell?ed|annotated|graded)|(pre)?processed|cropped|resized|augmented"
    r"|overlay|preview|thumbnail",
    re.IGNORECASE,
)


@dataclasses.dataclass
class PhotoFiles:
    """What the folders or a manifest say of one photo, with classes as they were spelt.

    Attributes:
        parts: further masks of a class, which are numbered.
        patient: as a manifest gives it.
        is_unlisted: whether the COCO files leave it out, so that nobody has looked at it.
    """

    path: PurePosixPath
    photo: Traversable
    split: str | None = None
    masks: list[tuple[str, Traversable]] = dataclasses.field(default_factory=list)
    parts: list[tuple[str, Traversable]] = dataclasses.field(default_factory=list)
    indexed: tuple[PurePosixPath, Traversable] | None = None
    outlines: list[Outlines] = dataclasses.field(default_factory=list)
    patient: str = ""
    unannotated: list[str] = dataclasses.field(default_factory=list)
    is_unlisted: bool = False

    @property
    def passes_for_healthy(self) -> bool:
        """Whether nothing speaks of its lesions. A mask of its disc does not."""
        has_lesion_mask = not all(map(is_disc, self.classes))
        return not (has_lesion_mask or self.indexed or self.outlines or self.unannotated)

    @property
    def annotations(self) -> list[Traversable]:
        """The files that mark this photo."""
        files = [file for _, file in (*self.masks, *self.parts, *filter(None, [self.indexed]))]
        return files + [each.file for each in self.outlines]

    @property
    def classes(self) -> list[str]:
        """The classes that its files name."""
        drawn = [name for each in self.outlines for name in each.shapes]
        return [name for name, _ in (*self.masks, *self.parts)] + drawn


def plain(name: str) -> str:
    """Returns a key that is the same in any letter case, and however accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def endings_of(path: PurePosixPath) -> list[str]:
    """Returns the keys of a path, and of what is left of it without its first folders."""
    return [plain("/".join(path.parts[start:])) for start in range(len(path.parts))]


def stems_in(stem: str) -> list[str]:
    """Returns the stems that the photo of a file with this one may have, longest first."""
    return [stem[: found.start()] for found in re.finditer(r"[ _.-]|$", stem)][::-1]


class Folders:
    """The photos of a folder tree, each with the files that mark it.

    Args:
        declared: the classes that dataset.toml or a legend names.

    Attributes:
        accounted: the files that are no photo's, but were read or have a problem of their own.
    """

    def __init__(self, files: Files, declared: Collection[str], problems: list[str]) -> None:
        self._files, self._problems = files, problems
        self._declared = set(map(kind, declared))
        self.accounted: set[PurePosixPath] = set()
        photos, masks = self._photos_and_masks()
        self.entries = [PhotoFiles(path, files[path], place_of(path).split) for path in photos]
        # By stem, and by stem within each folder, so that 3,000 photos named `right` pair quickly.
        self._index: dict[tuple[str, str | None], list[PhotoFiles]] = defaultdict(list)
        for entry in self.entries:
            for folder in {None, *place_of(entry.path).others}:
                self._index[self._stem_of(entry.path), folder].append(entry)
        self._photo_folders = {folder for _, folder in self._index}
        self._kinds_of_masks = {(place_of(p).qualifier, *self._class_folders(p)) for p in masks}
        for path in masks:
            self.accounted.add(path)
            with noting(problems):
                self._add_mask(path)
        self._limit_scopes(masks)
        self._add_outlines()
        self._read_split_lists()
        self.has_annotations = bool(masks) or any(entry.outlines for entry in self.entries)

    def _is_class(self, name: str) -> bool:
        return kind(name) in CLASSES or kind(name) in self._declared

    def _photos_and_masks(self) -> tuple[list[PurePosixPath], list[PurePosixPath]]:
        """Sorts the images. Photos are those of the image folders, or else all but the masks."""
        roles = {
            path: place_of(path).role
            for path, file in self._files.items()
            if is_image(path.name) or (place_of(path).role != MASK and may_be_photo(file))
        }
        aside = {p for p in roles if _BESIDE_THE_SET.fullmatch(place_of(p).qualifier)}
        with_plain_folder = {role for path, role in roles.items() if path not in aside}
        roles = {p: r for p, r in roles.items() if p not in aside or r not in with_plain_folder}
        neighbours = {(path.parent, plain(path.stem)): path for path in roles}
        wanted = PHOTO if PHOTO in roles.values() else None
        in_class_folders = {p for p in roles if any(map(self._is_class, _folders(p)))}
        elsewhere = {plain(p.stem) for p in roles.keys() - in_class_folders if not roles[p]}
        photos, masks = [], []
        for path, role in roles.items():
            # As in `EX/` beside `images/` or beside its photos. e-ophtha's `EX/` holds photos.
            has_photo = wanted or (
                plain(path.stem) in elsewhere and "jp" not in path.suffix.lower()
            )
            in_class_folder = has_photo and not role and path in in_class_folders
            if role == MASK or in_class_folder or self._lies_beside_its_photo(path, neighbours):
                masks.append(path)
            elif role == wanted:
                photos.append(path)
        return photos, masks

    def _lies_beside_its_photo(
        self, path: PurePosixPath, neighbours: dict[tuple[PurePosixPath, str], PurePosixPath]
    ) -> bool:
        for stem in stems_in(path.stem)[1:]:
            if photo := neighbours.get((path.parent, plain(stem))):
                rest = path.stem[len(stem) + 1 :]
                if rest.lower().endswith("mask"):
                    return True
                if path.suffix.lower() != photo.suffix.lower() and "jp" in photo.suffix.lower():
                    return self._is_class(rest) or not re.match(rf"\d|{EYE}(?![a-z])", rest)
                # `12_OD.png` beside `12.png` is a right eye.
                is_eye = rest.lower() == "od" and path.suffix == photo.suffix
                return self._is_class(rest) and not is_eye
        return False

    def _stem_of(self, photo: PurePosixPath) -> str:
        if place_of(photo).is_nnunet and re.search(r"_000[1-9]$", photo.stem):
            self._problems.append(
                f"{self._files[photo]} is one channel of a photo. Save each as one RGB file."
            )
        return plain(photo.stem.removesuffix("_0000") if place_of(photo).is_nnunet else photo.stem)

    def _class_folders(self, mask: PurePosixPath) -> list[str]:
        """Returns the classes that a mask's folders name, which are those that hold no photos."""
        place = place_of(mask)
        named = [
            folder
            for folder in place.others
            if folder not in self._photo_folders
            # e-ophtha's photos lie in a folder of the class's name too.
            or (place.scope is not None and kind(folder) in CLASSES)
        ]
        if named[-1:] == [mask.parent.name] and (plain(named[-1]), None) in self._index:
            named.pop()
        return [re.sub(r"^\d+\. ", "", folder) for folder in named]

    def _photo_of(self, path: PurePosixPath, stem: str, file: Traversable) -> PhotoFiles | None:
        """Finds the photo of this stem in the split and the photo folders that `path` names."""
        place = place_of(path)
        shared = {folder for folder in place.others if folder in self._photo_folders}
        shared -= set(self._class_folders(path))
        lists = (self._index.get((plain(stem), folder), []) for folder in (None, *shared))
        fitting = (
            entry
            for entry in min(lists, key=len)
            if place.split in (None, entry.split) and shared <= set(place_of(entry.path).others)
        )
        photos = list(itertools.islice(fitting, 2))
        if len(photos) > 1:
            raise DrjaxError(
                f"{file} could be the mask of {photos[0].photo} or {photos[1].photo}. Rename one."
            )
        return photos[0] if photos else None

    def _add_mask(self, path: PurePosixPath) -> None:
        file = self._files[path]
        entry, name, is_part = self._owner(path)
        if name:
            (entry.parts if is_part else entry.masks).append((name, file))
        elif entry.indexed is None:
            entry.indexed = path, file
        else:
            raise DrjaxError(f"{file} and {entry.indexed[1]} mark the same. Remove one.")

    def _owner(self, path: PurePosixPath) -> tuple[PhotoFiles, str, bool]:
        """Finds a mask's photo, its class unless it is indexed, and whether it is numbered."""
        file, named = self._files[path], self._class_folders(path)
        if len(named) > 1:
            raise DrjaxError(
                f"{file} could be of the class {named[0]} or {named[1]}. Use one folder a class."
            )
        of_folder = named[0] if named else ""
        # The last is for `masks/PHOTO/CLASS.png`.
        cuts = [(stem, path.stem[len(stem) :]) for stem in stems_in(path.stem)]
        for stem, rest in (*cuts, (path.parent.name, f"_{path.stem}")):
            reading = self._read_suffix(rest, of_folder)
            if reading and (entry := self._photo_of(path, stem, file)):
                name, is_part = reading
                return entry, name or of_folder or self._qualifying_class(path), is_part
        raise DrjaxError(
            f"{file} has no photo of its name. Add the photo, or name the mask PHOTO_CLASS, "
            "CLASS/PHOTO or PHOTO/CLASS."
        )

    def _read_suffix(self, rest: str, of_folder: str) -> tuple[str, bool] | None:
        """Reads the class after a photo's stem, and whether a number follows it.

        It refuses what is no class, so `MA/eye_2.png` is not taken for a mask of `eye.jpg`.
        """
        rest = re.sub(r"(?i)[_-]mask$", "", rest)
        gap, name = rest[:1], rest[1:]
        numbered = re.fullmatch(r"(.+)[ _-]\d+", name)
        is_part = bool(
            numbered and not self._is_class(name) and (self._is_class(numbered[1]) or gap == "-")
        )
        name = numbered[1] if numbered and is_part else name
        # As in `eye_label.png`, beside a legend.
        is_indexed = self._declared and name.isalpha() and is_generic(name)
        if not name or (is_indexed and not self._is_class(name)):
            return "", False
        if of_folder:
            return (name, is_part) if kind(name) == kind(of_folder) else None
        is_clear = gap == "_" or is_part or self._is_class(name)
        return (name, is_part) if is_clear and not re.match(rf"\d|{EYE}_", name) else None

    def _qualifying_class(self, mask: PurePosixPath) -> str:
        """Reads `drusen_masks` as a class, unless that folder holds a legend's indexed masks."""
        word = place_of(mask).qualifier
        is_alone = all(
            each == (word,) or (each[1:] and is_disc(each[1])) for each in self._kinds_of_masks
        )
        return "" if self._declared and is_alone and kind(word) not in self._declared else word

    def _limit_scopes(self, masks: Iterable[PurePosixPath]) -> None:
        """Leaves e-ophtha's photos of one class unannotated for the other."""
        scopes = defaultdict(set)
        for path in (path for path in masks if place_of(path).scope is not None):
            for name in self._class_folders(path):
                scopes[name].add(place_of(path).scope)
        for entry, name in itertools.product(self.entries, scopes):
            named = set(map(kind, _folders(entry.path))) & set(map(kind, scopes))
            is_elsewhere = scopes[name].isdisjoint(entry.path.parents)
            if name not in entry.classes and (is_elsewhere or (named and kind(name) not in named)):
                entry.unannotated.append(name)

    def _add_outlines(self) -> None:
        has_masks = any(entry.annotations for entry in self.entries)
        for path in (path for path in self._files if path.suffix.lower() == ".json"):
            faults: list[str] = []
            with noting(faults):
                found = read_outlines(self._files[path])
                # Boxes beside masks were made from them.
                for outlines in () if has_masks and are_boxes(found) else found:
                    with noting(faults):
                        self._drawn_photo(path, outlines).outlines.append(outlines)
            self._problems += faults
            self.accounted.update([path] if faults else [])
        coco = [each for entry in self.entries for each in entry.outlines if each.is_coco]
        names = sorted({name for each in coco for name in each.shapes})
        # COCO lists healthy photos too, so nobody has looked at the others.
        for entry in self.entries if coco else ():
            if not (entry.outlines or entry.indexed):
                entry.is_unlisted, own = not entry.annotations, set(map(kind, entry.classes))
                entry.unannotated += [name for name in names if kind(name) not in own]

    def _drawn_photo(self, path: PurePosixPath, outlines: Outlines) -> PhotoFiles:
        given = PurePosixPath(outlines.photo.replace("\\", "/"))
        words = re.findall("[a-z]+", path.stem.lower()) if outlines.is_coco else []
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)
        # LabelMe's file keeps its photo's name when both are renamed.
        entry = None if outlines.is_coco else self._photo_of(path, path.stem, outlines.file)
        for ending in (*(base / given for base in path.parents), given):
            if not entry and len(fitting := self._by_ending.get(plain(str(ending)), [])) == 1:
                entry = fitting[0]
        for folder in (path.parent / (split or "") / given.parent.name, path.parent):
            entry = entry or self._photo_of(folder / given.name, given.stem, outlines.file)
        if entry is None:
            raise DrjaxError(f"{outlines.file} marks {outlines.photo}, which is not there. Add it.")
        entry.split = entry.split or split
        return entry

    @functools.cached_property
    def _by_ending(self) -> dict[str, list[PhotoFiles]]:
        endings = defaultdict(list)
        for entry in self.entries:
            for ending in endings_of(entry.path):
                endings[ending].append(entry)
        return endings

    def _read_split_lists(self) -> None:
        """Reads CVAT's lists of each split's photos."""
        for path in self._files:
            if "ImageSets" in path.parts and path.suffix == ".txt":
                self.accounted.add(path)
                split = SPLIT_NAMES.get(path.stem.lower())
                lines = read_file(self._files[path]).decode("utf-8-sig", "replace").splitlines()
                for name in map(
                    PurePosixPath, filter(None, map(str.strip, lines)) if split else ()
                ):
                    with noting(self._problems):
                        if entry := self._photo_of(name, name.name, self._files[path]):
                            entry.split = entry.split or split


def _folders(path: PurePosixPath) -> Iterator[str]:
    return (re.sub(r"^\d+\. ", "", folder) for folder in place_of(path).others)
