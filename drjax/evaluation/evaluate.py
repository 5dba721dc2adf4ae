"""The library form of `drjax evaluate`."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from drjax.config import Config, SplitConfig
from drjax.console import tracked
from drjax.data import lesion_free
from drjax.data.builders import Record
from drjax.data.images import Rgb
from drjax.data.sources import Sources, open_dataset
from drjax.data.splits import select
from drjax.errors import DrjaxError
from drjax.evaluation.prediction_files import PredictionFiles
from drjax.evaluation.scoring import Predict, score_photos
from drjax.files import write_json
from drjax.inference.prediction import Prediction
from drjax.inference.predictor import Predictor
from drjax.reports.pictures import save_picture
from drjax.reports.tables import write_csv

_log = logging.getLogger(__name__)


def evaluate(
    data: Sources = None,
    *,
    model: str | Path | None = None,
    predictions: str | Path | None = None,
    split: str = "test",
    crf: bool | None = None,
    tta: bool = False,
    min_overlap: float = 0.0,
    config: Config | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Scores photos at their native size, and returns the contents of metrics.json.

    Args:
        data: as for `open_dataset`.
        model: a bundle or a finished run, by default the shipped one. Its own splits are used.
        predictions: instead of a model, a folder of `<stem>_<CLASS>.png` files.
        split: "test", "validation", "train" or "all".
        crf: whether the dense CRF follows the network; None does as the model's recipe says.
        tta: whether to average the logits over four flips.
        min_overlap: the share of a lesion that must be covered to find it; 0 is any overlap.
        config: gives a network of your own, CRF settings, or the splits for `predictions`.
        out: a folder for metrics.json, per_image.csv and example.png.
    """
    if model is not None and predictions is not None:
        raise DrjaxError("Give one of --model=RUN_OR_BUNDLE and --predictions=FOLDER.")
    if (crf or tta) and predictions is not None:
        raise DrjaxError("--crf and --tta need a model. Prediction files are scored as they are.")
    if not 0 <= min_overlap <= 1:
        raise DrjaxError(f"--min_overlap is a share from 0 to 1, not {min_overlap}.")
    config = config or Config()
    predictor = None if predictions else Predictor.open(model, crf=crf, tta=tta, config=config)
    dataset = open_dataset(data or config.data.source, config.data.lesion_free)
    if out is not None:
        Path(out).mkdir(parents=True, exist_ok=True)

    predict: Predict
    about: dict[str, Any] = {"dataset": dataset.name, "split": split}
    if predictor is None:
        records = select(dataset.records, split, config.data.split)
        names = [record.name for record in records]
        predict = PredictionFiles(Path(str(predictions)), dataset.classes, names)
    else:
        training = predictor.card.training
        is_own = set(dataset.name.split("+")) <= {*training.dataset.split("+"), lesion_free.NAME}
        division = training.split if is_own else SplitConfig()
        records = select(dataset.records, split, division)
        about |= {
            "network": predictor.card.model.network,
            "step": training.chosen_step,
            "crf": predictor.crf and dataclasses.asdict(predictor.crf),
            "tta": tta,
            "trained_on": _seen(records, training.training_photos, "trained"),
            "validated_on": _seen(records, training.validation_photos, "validated"),
        }

        def predict(name: str, image: Rgb) -> Prediction:
            return predictor(image)

    if split == "test" and any(record.lesion_free for record in dataset.records):
        _log.warning(
            "Lesion-free photos have no test split. Score them with --split=validation or all."
        )
    progress = tracked(records, "Scoring", len(records))
    scores = score_photos(dataset, progress, predict, min_overlap=min_overlap)
    metrics = about | scores.metrics
    if predictor is None and all(c["precision"] is None for c in metrics["classes"].values()):
        _log.warning(
            "No pixel of any prediction is over half. Masks should be 0 and 1, or 0 and 255."
        )
    if out is not None:
        write_csv(scores.rows, Path(out, "per_image.csv"))
        save_picture(scores.example, Path(out, "example.png"))
        write_json(Path(out, "metrics.json"), metrics)
    return metrics


def _seen(records: Sequence[Record], digests: Sequence[str], use: str) -> list[str]:
    seen = [record.name for record in records if record.digest in digests]
    if seen:
        _log.warning(
            "The model was %s on %d of these %d photos, such as %s, so the scores flatter it.",
            *(use, len(seen), len(records), seen[0]),
        )
    return seen
