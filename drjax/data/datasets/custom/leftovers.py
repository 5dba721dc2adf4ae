"""Accounts for the files that no photo uses, and says what a folder holds when none can be read."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath

from drjax._io.files import read_file
from drjax._io.output_folders import PREDICT
from drjax.data.datasets.custom.folders import plain, stems_in
from drjax.data.datasets.custom.places import MASK, place_of
from drjax.data.listing import Files, files_below, is_image

# In a folder of masks, such a file is surely one.
_OTHER_MASK_FORMATS = (".gif", ".svg", ".npy", ".npz", ".mat", ".nii", ".gz", ".nrrd", ".mha")
_LISTS_OF_SHAPES = (".json", ".xml", ".geojson")
_PROSE = (".pdf", ".doc", ".docx", ".md", ".html", ".xmp")
_FOLDERS_SHOWN = 8


def unread_annotations(unused: Files, unmarked: Iterable[PurePosixPath]) -> list[str]:
    """Describes the unused files that may mark a photo, which would then pass for a healthy eye.

    Args:
        unmarked: the paths of the photos that nothing marks.
    """
    by_stem = defaultdict(list)
    for path in unmarked:
        by_stem[plain(path.stem)].append(path)
    problems = []
    for path, file in unused.items():
        advice = "or if it marks nothing, add it to `ignore` in dataset.toml."
        unread = f"{file} is in a format that drjax doesn't read"
        # LabelMe's converter writes each mask as a PNG too.
        is_mask = place_of(path).role == MASK and path.parent.name != "SegmentationClass"
        if is_mask and path.suffix.lower() in _OTHER_MASK_FORMATS:
            problems.append(f"{unread}. Save it as PNG, {advice}")
        elif by_stem and (photo := _photo_named(path, file, by_stem)):
            if is_image(path.name):
                change = "Put it with the other masks and list it in any manifest"
                problems.append(
                    f"{file} is not used, but may mark {photo}, which has no lesion mask. "
                    f"{change}, {advice}"
                )
            else:
                problems.append(
                    f"{unread}, or is damaged, but may mark {photo}, which has no lesion mask. "
                    f"Export it as PNG masks, COCO or LabelMe, {advice}"
                )
    return problems


def _photo_named(
    path: PurePosixPath, file: Traversable, by_stem: dict[str, list[PurePosixPath]]
) -> PurePosixPath | None:
    names = [] if path.suffix.lower() in _PROSE else [*stems_in(path.stem), path.parent.name]
    if path.suffix.lower() in _LISTS_OF_SHAPES:
        words = re.findall(r"[^\"'<>/\\\n]+", read_file(file).decode(errors="replace"))
        stems = [word.rpartition(".")[0] for word in words if is_image(word)]
        # Label Studio puts a code and a hyphen before each name.
        names += [*stems, *(stem.partition("-")[2] for stem in stems)]
    return next((by_stem[plain(name)][0] for name in names if plain(name) in by_stem), None)


def what_was_found(top: Traversable) -> tuple[str, str]:
    """Describes a folder that holds no data set, and gives the smallest change if one is clear."""
    files = files_below(top)
    by_folder: dict[PurePosixPath, list[PurePosixPath]] = defaultdict(list)
    for path in files:
        by_folder[path.parent].append(path)
    shown = [f"{folder}/ ({_kinds(paths)})" for folder, paths in by_folder.items()]
    if (more := len(shown) - _FOLDERS_SHOWN) > 0:
        shown[_FOLDERS_SHOWN:] = [f"{more} more folders"]
    found = ", ".join(shown) or "no files"
    if PREDICT.is_at(top):
        return found, (
            "Its masks/ are results of drjax predict, not annotations. To learn from them once "
            "they are corrected, copy them into NEW/masks and the photos into NEW/images."
        )
    images = [path for path in files if is_image(path.name)]
    # Masks are seldom JPEG, so those come first as photos.
    images.sort(key=lambda path: (place_of(path).role is None, "jp" not in path.suffix.lower()))
    photos = {plain(path.stem): path for path in reversed(images)}
    for path in files:
        owners = (photos.get(plain(stem), path) for stem in stems_in(path.stem))
        photo = next((owner for owner in owners if owner != path), None)
        if photo and not is_image(path.name):
            return found, f"If {path} marks {photo}, export it as PNG masks, COCO or LabelMe."
        if photo and path.suffix != photo.suffix:
            folder = f"masks/{path.parent.name or 'CLASS'}"
            return found, f"If {path} is a mask of {photo}, move it and its like into {folder}/."
    return found, ""


def _kinds(paths: Sequence[PurePosixPath]) -> str:
    counts = Counter(path.suffix.lower() or "without a suffix" for path in paths)
    return ", ".join(f"{count} {suffix}" for suffix, count in counts.most_common(3))
