"""Scores a model, or any tool's prediction files, against a data set's masks."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from drjax import hosts
from drjax._io.files import write_json
from drjax._io.output_folders import EVALUATE, guarded
from drjax.classes import positions
from drjax.config import Config, SplitConfig
from drjax.data.dataset import UNSPLIT, Dataset, Sample
from drjax.data.overlap import group_of
from drjax.data.sources import Sources, open_dataset, splits_by_photo
from drjax.data.splits import select
from drjax.errors import DrjaxError
from drjax.evaluation.photos import met_before, photos_for
from drjax.evaluation.prediction_files import open_predictions
from drjax.evaluation.scoring import (
    Predict,
    Scores,
    false_lesions,
    score_photos,
)
from drjax.evaluation.step import make_eval_step
from drjax.inference.ensemble import Ensemble, open_models
from drjax.inference.predictor import Predictor
from drjax.inference.resolving import Models
from drjax.recipes import as_json
from drjax.reports.evaluation import write_evaluation
from drjax.reports.pictures import save_picture
from drjax.reports.stored import SCORES_VERSION, write_counts
from drjax.reports.tables import write_csv

__all__ = ["evaluate", "make_eval_step"]

_log = logging.getLogger(__name__)


class _Subject(NamedTuple):
    samples: Sequence[Sample]
    classes: tuple[str, ...]
    predict: Predict
    about: dict[str, Any]  # For metrics.json.


def evaluate(
    data: Sources = None,
    *,
    model: Models = None,
    predictions: str | Path | None = None,
    split: str = "test",
    split_settings: Mapping[str, Any] | None = None,
    crf: bool | None = None,
    tta: bool = False,
    camera_marks: bool = True,
    min_overlap: float = 0.0,
    config: Config | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Scores photos at their native size, and returns the contents of metrics.json.

    Args:
        data: paths as for `--data`, or arrays or a random-access source as for
            `drjax.data.datasets.from_arrays`. Those that name no split are all test photos.
        model: as for `drjax.load`.
        predictions: instead of a model, `predict`'s folder or one of `<stem>_<CLASS>.png` files.
        split: "test", "validation", "train" or "all".
        split_settings: fields of `SplitConfig` to set, in place of the model's own.
        crf: whether the dense CRF follows the network; None does as the model's recipe says.
        tta: whether to average the logits over four flips.
        camera_marks: whether to leave what recurs in different eyes out of a model's masks.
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
    config, settings = config or Config(), split_settings or {}
    predictor = None if predictions else open_models(model, crf=crf, tta=tta, config=config)
    if out is not None:
        EVALUATE.check(Path(out))
    sources = config.data.source if data is None else data
    dataset = open_dataset(sources, config.data, "test" if split == "test" else "train")
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)
    if predictor is None:
        subject = _of_files(Path(str(predictions)), dataset, split, config.data.split, settings)
    else:
        subject = _of_model(predictor, dataset, split, settings)
    _explain_split(dataset, subject.samples, split)

    scores = score_photos(
        subject.samples,
        subject.classes,
        subject.predict,
        min_overlap=min_overlap,
        camera_marks=camera_marks and predictor is not None,
    )
    metrics = {"dataset": dataset.name, "split": split, **subject.about, **scores.metrics}
    metrics["scores_version"] = SCORES_VERSION
    metrics["camera_marks"] = list(map(as_json, scores.camera_marks))
    pairs = zip(subject.samples, scores.pixels.rows(), strict=True)
    if rows := [row for sample, row in pairs if sample.healthy]:
        metrics["lesion_free"] = false_lesions(rows, subject.classes)
    if predictor is None and all(c["precision"] is None for c in metrics["classes"].values()):
        _log.warning(
            "No pixel of any prediction is over half. Masks should be 0 and 1, or 0 and 255."
        )
    if out is not None and hosts.is_main():
        with guarded(Path(out)):
            _write_results(Path(out), metrics, scores, subject.samples)
    hosts.wait()
    return metrics


def _write_results(
    out: Path, metrics: dict[str, Any], scores: Scores, samples: Sequence[Sample]
) -> None:
    # Until the last line, the folder is marked as ours but holds no scores.
    write_json(out / EVALUATE.record, {"lesion_mean": None})
    write_csv(scores.pixels.rows(), out / "per_image.csv")
    assert scores.example is not None
    save_picture(scores.example, out / "example.png")
    write_evaluation(out / "report.html", metrics, scores.worst)
    names, digests = [each.name for each in samples], [each.digest for each in samples]
    write_counts(out, names, digests, group_of(samples), scores.pixels.counts())
    write_json(out / EVALUATE.record, metrics)


def _with_classes(
    classes: Sequence[str], dataset: Dataset, samples: Sequence[Sample]
) -> Sequence[Sample]:
    """Gives photos a model's classes. They were split first, so that every model gets the same."""
    chosen = dataclasses.replace(dataset, samples=samples).with_classes(classes).samples
    found = positions(dataset.classes, classes)
    lacking = [name for name, at in zip(dataset.classes, found, strict=True) if at is None]
    if all(sample.healthy for sample in dataset.samples):
        return chosen
    if len(lacking) == len(dataset.classes):
        raise DrjaxError(
            f"The model marks {', '.join(classes)}, and the data set has {', '.join(lacking)}. "
            "Give its classes the model's names, or fine-tune a model on it."
        )
    if lacking:
        _log.warning("The model doesn't mark %s, so that is not scored.", ", ".join(lacking))
    return chosen


def _of_files(
    folder: Path, dataset: Dataset, split: str, config: SplitConfig, settings: Mapping[str, Any]
) -> _Subject:
    files = open_predictions(folder, dataset.classes)
    # `predict`'s folder says what its model was trained on.
    if files.trainings and config == SplitConfig():
        photos = photos_for(files.trainings[0], dataset, split, settings)
    else:
        photos = select(dataset.samples, split, dataclasses.replace(config, **settings))
    chosen = _with_classes(files.classes, dataset, photos)
    files.match(chosen, dataset.samples)
    about = met_before([(chosen, files.trainings)]) if files.trainings else {}
    return _Subject(chosen, files.classes, files, about)


def _of_model(
    predictor: Predictor | Ensemble, dataset: Dataset, split: str, settings: Mapping[str, Any]
) -> _Subject:
    members = predictor.members
    folds = {member.card.training.split.fold for member in members} - {None}
    by_fold = split == "validation" and not settings and len(folds) == len(members) > 1
    # Each fold's model then scores the photos that it held out.
    shares = [
        (judge, photos_for(judge.card.training, dataset, split, settings))
        for judge in (members if by_fold else [predictor])
    ]
    chosen = [sample for _, photos in shares for sample in photos]
    if len(set(map(id, chosen))) < len(chosen):
        raise DrjaxError("These models' folds overlap. Score the folds of one run together.")
    samples = _with_classes(predictor.card.classes, dataset, chosen)
    judges = dict(zip(map(id, samples), (j for j, photos in shares for _ in photos), strict=True))
    about = {
        "network": predictor.card.model.network,
        "step": predictor.card.training.chosen_step,
        "crf": predictor.crf and dataclasses.asdict(predictor.crf),
        "tta": predictor.tta,
        "cross_validated": by_fold,
        **met_before([(photos, [m.card.training for m in j.members]) for j, photos in shares]),
    }
    classes = predictor.card.classes
    return _Subject(samples, classes, lambda sample, image: judges[id(sample)](image), about)


def _explain_split(dataset: Dataset, samples: Sequence[Sample], split: str) -> None:
    if (
        split == "test"
        and any(s.healthy for s in dataset.samples)
        and not any(s.healthy for s in samples)
    ):
        _log.warning(
            "Lesion-free photos have no test split. Score them with --split=validation or all."
        )
    if split != "all" and any(sample.split == UNSPLIT for sample in samples):
        _log.info(
            "The data set declares no splits, so %d of its %d photos were drawn as %s photos, "
            "by %s. --split=all scores every one.",
            *(len(samples), len(dataset.samples), split),
            "photo" if splits_by_photo(dataset) else "patient",
        )
