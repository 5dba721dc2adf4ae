"""Arithmetic on scores that may be undefined, which is None and never NaN or 0."""

from collections.abc import Collection, Iterable, Mapping

Score = float | None


def ratio(part: float, whole: float) -> Score:
    """Divides, and is undefined for an empty whole."""
    return float(part / whole) if whole else None


def mean(scores: Iterable[Score]) -> Score:
    """Returns the mean of the defined scores."""
    defined = [score for score in scores if score is not None]
    return ratio(sum(defined), len(defined))


def mean_scores(scores: Collection[Mapping[str, Score]], keys: Iterable[str]) -> dict[str, Score]:
    """Returns the mean of each pixel score over classes or photos.

    A blank mask where there is truth has no `aupr11`. Leaving it out would reward marking nothing,
    so the mean then has none either.
    """
    means = {key: mean(each[key] for each in scores) for key in keys}
    if any(each["aupr11"] is None and each["ap"] is not None for each in scores):
        means["aupr11"] = None
    return means


def weighted_mean(scores: Iterable[Score], weights: Iterable[float]) -> Score:
    """Returns the weighted mean of the defined scores."""
    defined = [(s, weight) for s, weight in zip(scores, weights, strict=True) if s is not None]
    return ratio(sum(s * weight for s, weight in defined), sum(weight for _, weight in defined))


def count_defined(scores: Iterable[Score]) -> int:
    """Counts the scores that stand behind their mean."""
    return sum(score is not None for score in scores)
