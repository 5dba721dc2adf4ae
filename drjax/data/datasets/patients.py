"""Finds the patient of each photo in the names of its file and its folders."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from drjax.classes import CLASSES, kind

EYE = "(?i:left|right|l|r|od|os|le|re)"
# The folders of a photo, without those that name a role or a split, and its stem.
Name = tuple[tuple[str, ...], str]

_GAPS = " _./-"
_EYE = re.compile(rf"(?<![a-z])(?:{EYE}|(?:left|right)[ _-]?eye)(?=\d*(?![a-z0-9]))")
_LABELLED = re.compile(
    r"(?<![a-z0-9])(?:p|pt|pat|pid|patient|subj?|subject|case|participant|mrn)[ _#-]?\d+"
)
_DATE = (
    r"(?:(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|[0-3]\d[0-3]\d(?:19|20)\d\d"
    r"|\d\d?[-.]\d\d?[-.](?:19|20)\d\d"
    r"|\d{0,2}-?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*-?(?:19|20)\d\d)"
    r"(?:[t_ -]?(?:\d{6}|[0-2]\d[-.][0-5]\d(?:[-.][0-5]\d)?))?"
)
# These tell one patient's photos apart: a date, a visit, or the field in view.
_SHOT = re.compile(
    rf"(?<![a-z0-9])(?:{_DATE}|(?:visit|exam|study|series|session|ses)[ _-]?\d+"
    r"|(?:v|day|week|month|year|f|field|shot)[ _-]?\d\d?|(?<=[ _-])[mtw]\d\d?"
    r"|baseline|follow[ _-]?up|pre|post|mac|macula|fovea|dis[ck]|onh|colou?r"
    r"|nasal|temporal|superior|inferior)(?![a-z0-9])"
)
_GENERIC = re.compile(r"(?:(?:fundus|retina|eye|img|image|photo|colou?r|cfp)[ _-]?)*")
_CATEGORY = re.compile(
    r"(?:batch|part|set|fold|site|clinic|cent(?:er|re)|camera|grade|level|class)(?![a-z]{2}).*"
    r"|(?:\d[ _-]*)?(?:healthy|normal|diseased|no[ _-]?dr|n?p?dr|mild|moderate|severe|prolif.*)"
)
_YEAR = re.compile(r"(?:19|20)\d\d")
# As in 0012_1, smith-2 and 0012b.
_COUNTED = re.compile(r"(.+?)(?:[ _-]\(?(?:\d\d?|[a-d])\)?|(?<=\d)[a-d])")
_FIRST_NUMBER = re.compile(r"(\D*\d[^ _/-]*)[ _/-].+")
_LAST_NUMBER = re.compile(r".+[ _/-](\w*\d)")
_ROBOFLOW = re.compile(r"(?:_(?:jpe?g|png|tiff?|bmp))?\.rf\.[0-9a-z]+$")
# Label Studio puts this before each name.
_UPLOAD = re.compile(r"[0-9a-f]{8}-")
_MOST_OF_ONE_PATIENT = 8
# Folders of more photos are batches or grades, and those in between could be either.
_MOST_IN_A_FOLDER = 40


class Guess(NamedTuple):
    """Each photo's patient, or an empty text, and what is doubtful about the whole guess."""

    patients: list[str]
    doubt: str = ""


def guess_patients(names: Sequence[Name]) -> Guess:
    """Reads patients from labels such as P01, from what precedes the eye, or from folders."""
    stems = [_ROBOFLOW.sub("", stem.casefold()) for _, stem in names]
    if all(map(_UPLOAD.match, stems)) and not all(stem[:8].isdigit() for stem in stems):
        stems = [stem[9:] for stem in stems]
    folders = _telling_folders([folders for folders, _ in names])
    by_name = list(map(_patient_in, folders, stems, strict=True))
    # As in 12 beside 12_followup.
    known = set(by_name)
    by_name = [
        each or (stem if stem in known else "") for each, stem in zip(by_name, stems, strict=True)
    ]
    guess = _by_folder(by_name, folders) or Guess(by_name)
    if not any(guess.patients):
        guess = _merged(stems, _COUNTED) or guess
    elif not guess.doubt:
        guess = _with_shared_numbers(guess.patients) or guess
    # Roboflow's augmented copies keep their photo's stem.
    versions = Counter(_ROBOFLOW.sub("", s.casefold()) for _, s in names if _ROBOFLOW.search(s))
    patients = [
        patient or (stem if versions[stem] > 1 else "")
        for patient, stem in zip(guess.patients, stems, strict=True)
    ]
    for name, count in Counter(filter(None, patients)).most_common(1):
        if count > max(_MOST_OF_ONE_PATIENT, len(names) / 2):
            doubt = f"{count} of the {len(names)} photos are of one patient, {name!r}"
            return Guess(["" if each == name else each for each in patients], doubt)
    return Guess(patients, guess.doubt)


def _telling_folders(every: Sequence[tuple[str, ...]]) -> list[str]:
    """Joins each photo's folders, but for those that all share or that name no person."""
    at_depth = defaultdict(set)
    for folders in every:
        for depth, folder in enumerate(folders):
            at_depth[depth].add(folder)
    shallowest = min(map(len, every), default=0)
    is_idle = {
        depth: (len(found) == 1 and depth < shallowest) or all(map(_YEAR.fullmatch, found))
        for depth, found in at_depth.items()
    }

    def tells(depth: int, folder: str) -> bool:
        name = folder.casefold()
        is_class = kind(re.split("[ _-]", name)[-1]) in CLASSES and not _EYE.search(name)
        is_other = is_idle[depth] or is_class or _CATEGORY.fullmatch(name) or _SHOT.fullmatch(name)
        return not is_other or bool(_LABELLED.search(name))

    return [
        "/".join(_without_shots(f.casefold()) for d, f in enumerate(each) if tells(d, f))
        for each in every
    ]


def _patient_in(folder: str, stem: str) -> str:
    if in_folders := _LABELLED.findall(folder):
        return in_folders[-1]
    eye = _EYE.search(stem)
    before = stem[: eye.start()] if eye else stem
    if labelled := _LABELLED.search(before):
        return labelled[0]
    if eye and not _GENERIC.fullmatch(_without_shots(before)):
        return _without_shots(before)
    if labelled := _LABELLED.search(stem):
        return labelled[0]
    # As in 12/left/a and left/12.
    eye_folder = _EYE.search(folder)
    owner = (folder[: eye_folder.start()] if eye_folder else folder).strip(_GAPS)
    if eye:
        return owner or before.strip(_GAPS) or _without_shots(stem[eye.end() :])
    if eye_folder:
        return owner or _without_shots(stem)
    # As in 12_macula and 12_2024-03-01.
    shot = _SHOT.search(stem)
    before = stem[: shot.start()].strip(_GAPS) if shot else ""
    # In DR_macula_01, the number is more likely the patient.
    is_numbered_later = not re.search(r"\d", before) and re.search(r"\d", _without_shots(stem))
    return "" if _GENERIC.fullmatch(before) or is_numbered_later else before


def _without_shots(text: str) -> str:
    return re.sub(r"([ _.-])[ _.-]+", r"\1", _SHOT.sub("", text)).strip(_GAPS)


def _by_folder(by_name: Sequence[str], folders: Sequence[str]) -> Guess | None:
    """Takes each folder for a patient, if folders are small and the names don't say more."""
    sizes = Counter(filter(None, folders))
    usual = statistics.median(sizes.values()) if len(sizes) > 2 else 0
    if not usual or any(map(_LABELLED.fullmatch, by_name)):
        return None
    pairs = {pair for pair in zip(by_name, folders, strict=True) if all(pair)}
    named = {patient for patient, _ in pairs}
    patients = [folder or patient for patient, folder in zip(by_name, folders, strict=True)]
    example = f"each folder, such as {min(sizes)!r}, may be one patient"
    if usual > _MOST_OF_ONE_PATIENT:
        is_unclear = not named and usual <= _MOST_IN_A_FOLDER and len(sizes) > 4
        return Guess(patients, example) if is_unclear else None
    if all(by_name) and (len(pairs) == len(sizes) == len(named) or not any(map(_is_own, pairs))):
        return None
    return Guess(patients, example if len(named) < len(pairs) else "")


def _is_own(pair: tuple[str, str]) -> bool:
    """Says whether a patient was read from a file's name, and not from its folder."""
    patient, folder = pair
    return not folder.startswith(patient)


def _with_shared_numbers(patients: Sequence[str]) -> Guess | None:
    """Finds patients such as 11_1 and 11_2, or 507_11 and 508_11, who may be one."""
    if any(map(_LABELLED.fullmatch, patients)):
        return None
    # Where most have several photos, a shared last number more likely counts each site's patients.
    are_single = len(set(patients)) > 0.9 * len(patients)
    return _merged(patients, _FIRST_NUMBER) or (
        _merged(patients, _LAST_NUMBER) if are_single else None
    )


def _merged(names: Sequence[str], part: re.Pattern[str]) -> Guess | None:
    """Guesses that names which share this part are of one patient, if most share it with a few."""
    parts = {name: found[1] if (found := part.fullmatch(name)) else "" for name in names}
    sizes = Counter(filter(None, parts.values()))
    shared = {key: size for key, size in sizes.items() if 1 < size <= _MOST_OF_ONE_PATIENT}
    if len(shared) < 3 or sum(shared.values()) < len(parts) / 2:
        return None
    first = min(shared)
    one, other, *_ = (name for name, key in parts.items() if key == first)
    patients = [parts[name] or name for name in names]
    return Guess(patients, f"{one} and {other} may be of one patient, {first!r}")
