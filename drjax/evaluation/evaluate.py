"""The library form of `drjax evaluate`."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from drjax import hosts
from drjax.classes import positions
from drjax.config import Config, SplitConfig
from drjax.data import lesion_free
from drjax.data.builders import Record
from drjax.data.collection import UNSPLIT
from drjax.data.dataset import Dataset
from drjax.data.sources import Sources, open_dataset
from drjax.data.splits import select
from drjax.errors import DrjaxError
from drjax.evaluation import seen
from drjax.evaluation.outputs import write_results
from drjax.evaluation.prediction_files import PredictionFiles
from drjax.evaluation.scoring import Predict, false_lesions, score_photos
from drjax.inference.bundle import Provenance
from drjax.inference.ensemble import Ensemble, open_models
from drjax.inference.locating import Models
from drjax.inference.predictor import Predictor
from drjax.results import EVALUATE

_log = logging.getLogger(__name__)


class _Subject(NamedTuple):
    records: list[Record]
    predict: Predict
    about: dict[str, Any]  # For metrics.json.


def evaluate(
    data: Sources = None,
    *,
    model: Models = None,
    predictions: str | Path | None = None,
    split: str = "test",
    division: Mapping[str, Any] | None = None,
    crf: bool | None = None,
    tta: bool = False,
    min_overlap: float = 0.0,
    config: Config | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Scores photos at their native size, and returns the contents of metrics.json.

    Args:
        data: as for `open_dataset`.
        model: as for `drjax.load`.
        predictions: instead of a model, a folder of `<stem>_<CLASS>.png` files.
        split: "test", "validation", "train" or "all".
        division: fields of `SplitConfig` to set, where the splits are not to be the model's own.
        crf: whether the dense CRF follows the network; None does as the model's recipe says.
        tta: whether to average the logits over four flips.
        min_overlap: the share of a lesion that must be covered to find it; 0 is any overlap.
        config: gives a network of your own, CRF settings, or the splits for `predictions`.
        out: a folder for metrics.json, per_image.csv and report.html.
    """
    if model is not None and predictions is not None:
        raise DrjaxError("Give one of --model=RUN_OR_BUNDLE and --predictions=FOLDER.")
    if (crf or tta) and predictions is not None:
        raise DrjaxError("--crf and --tta need a model. Prediction files are scored as they are.")
    if not 0 <= min_overlap <= 1:
        raise DrjaxError(f"--min_overlap is a share from 0 to 1, not {min_overlap}.")
    config, division = config or Config(), division or {}
    predictor = None if predictions else open_models(model, crf=crf, tta=tta, config=config)
    if out is not None:
        EVALUATE.check(Path(out))
    dataset = open_dataset(data or config.data.source, config.data.lesion_free)
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)
    if predictor is None:
        records = select(dataset.records, split, dataclasses.replace(config.data.split, **division))
        files = PredictionFiles(Path(str(predictions)), dataset.classes, [r.name for r in records])
        subject = _Subject(records, lambda record, image: files(record.name, image), {})
    else:
        dataset = _with_classes_of(predictor, dataset)
        subject = _of_model(predictor, dataset, split, division)
    _explain_split(dataset, subject.records, split)

    scores = score_photos(dataset, subject.records, subject.predict, min_overlap=min_overlap)
    metrics = {"dataset": dataset.name, "split": split, **subject.about, **scores.metrics}
    pairs = zip(subject.records, scores.pixels.rows(), strict=True)
    if healthy := [row for record, row in pairs if record.lesion_free]:
        metrics["lesion_free"] = false_lesions(healthy, dataset.classes)
    if predictor is None and all(c["precision"] is None for c in metrics["classes"].values()):
        _log.warning(
            "No pixel of any prediction is over half. Masks should be 0 and 1, or 0 and 255."
        )
    if out is not None and hosts.is_main():
        write_results(Path(out), metrics, scores, subject.records)
    hosts.wait()
    return metrics


def _with_classes_of(predictor: Predictor | Ensemble, dataset: Dataset) -> Dataset:
    classes = predictor.card.classes
    found = positions(dataset.classes, classes)
    lacking = [name for name, at in zip(dataset.classes, found, strict=True) if at is None]
    if all(record.lesion_free for record in dataset.records):
        return dataset.with_classes(classes)
    if len(lacking) == len(dataset.classes):
        raise DrjaxError(
            f"The model marks {', '.join(classes)}, and the data set has {', '.join(lacking)}. "
            "Give its classes the model's names, or fine-tune a model on it."
        )
    if lacking:
        _log.warning("The model doesn't mark %s, so that is not scored.", ", ".join(lacking))
    return dataset.with_classes(classes)


def _of_model(
    predictor: Predictor | Ensemble, dataset: Dataset, split: str, division: Mapping[str, Any]
) -> _Subject:
    members = predictor.members
    folds = {member.card.training.split.fold for member in members} - {None}
    by_fold = split == "validation" and not division and len(folds) == len(members) > 1
    # Each fold's model then scores the photos that it held out.
    shares = [
        (judge, select(dataset.records, split, _division_of(judge, dataset, division)))
        for judge in (members if by_fold else [predictor])
    ]
    judges = {id(record): judge for judge, photos in shares for record in photos}
    records = [record for _, photos in shares for record in photos]
    if len(judges) < len(records):
        raise DrjaxError("These models' folds overlap. Score the folds of one run together.")
    about = {
        "network": predictor.card.model.network,
        "step": predictor.card.training.chosen_step,
        "crf": predictor.crf and dataclasses.asdict(predictor.crf),
        "tta": predictor.tta,
        "cross_validated": by_fold,
        "trained_on": _met(shares, seen.trained_on, "trained"),
        "validated_on": _met(shares, seen.validated_on, "validated"),
    }
    return _Subject(records, lambda record, image: judges[id(record)](image), about)


def _division_of(
    predictor: Predictor | Ensemble, dataset: Dataset, changes: Mapping[str, Any]
) -> SplitConfig:
    training = predictor.card.training
    is_own = set(dataset.name.split("+")) <= {*training.dataset.split("+"), lesion_free.NAME}
    return dataclasses.replace(training.split if is_own else SplitConfig(), **changes)


def _met(
    shares: Sequence[tuple[Predictor | Ensemble, list[Record]]],
    find: Callable[[Sequence[Record], Provenance], set[int]],
    use: str,
) -> list[str]:
    names = []
    for judge, photos in shares:
        met = {index for member in judge.members for index in find(photos, member.card.training)}
        names += [photos[index].name for index in sorted(met)]
    if names:
        _log.warning(
            "The model was %s on %d of these %d photos, such as %s, so the scores flatter it.",
            *(use, len(names), sum(len(photos) for _, photos in shares), names[0]),
        )
    return names


def _explain_split(dataset: Dataset, records: Sequence[Record], split: str) -> None:
    if split == "test" and any(record.lesion_free for record in dataset.records):
        _log.warning(
            "Lesion-free photos have no test split. Score them with --split=validation or all."
        )
    if split != "all" and any(record.split == UNSPLIT for record in records):
        _log.info(
            "The data set declares no splits, so %d of its %d photos were drawn as %s photos. "
            "--split=all scores every one.",
            *(len(records), len(dataset.records), split),
        )
