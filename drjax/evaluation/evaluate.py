"""The library form of `drjax evaluate`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.progress import track

from drjax.config import Config, SplitConfig
from drjax.console import console
from drjax.data.builders import Record
from drjax.data.dataset import open_dataset
from drjax.data.splits import select
from drjax.errors import DrjaxError
from drjax.evaluation.prediction_files import PredictionFiles
from drjax.evaluation.scoring import Predict, score_photos
from drjax.files import write_json
from drjax.inference.bundle import Provenance
from drjax.inference.predictor import Predictor
from drjax.reports.pictures import save_picture
from drjax.reports.tables import write_csv

_log = logging.getLogger(__name__)


def evaluate(
    data: str | Path | None = None,
    *,
    model: str | Path | None = None,
    predictions: str | Path | None = None,
    split: str = "test",
    crf: bool | None = None,
    config: Config | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Scores photos at their native size, and returns the contents of metrics.json.

    Args:
        data: as for `open_dataset`.
        model: a bundle or a finished run. Its own division into splits is used.
        predictions: instead of a model, a folder of `<stem>_<CLASS>.png` files.
        split: "test", "validation", "train" or "all".
        crf: whether the dense CRF follows the network; None does as the model's recipe says.
        config: the recipe that defines a network of your own, or the splits for `predictions`.
        out: a folder for metrics.json, per_image.csv and example.png.
    """
    if (model is None) == (predictions is None):
        raise DrjaxError("Give one of --model=RUN_OR_BUNDLE and --predictions=FOLDER.")
    if crf and model is None:
        raise DrjaxError("--crf needs a --model. Prediction files are scored as they are.")
    config = config or Config()
    own_network = None if isinstance(config.model.network, str) else config.model.network
    predictor = None if model is None else Predictor.open(model, crf=crf, network=own_network)
    if predictor and predictor.card.training.dataset == "synthetic":
        data = data or "synthetic"
    dataset = open_dataset(data or config.data.source)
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
        division = training.split if training.dataset == dataset.name else SplitConfig()
        records = select(dataset.records, split, division)
        about |= {"crf": predictor.crf is not None, "trained_on": _trained_on(records, training)}

        def predict(name: str, image: Any) -> Any:
            return predictor(image)

    progress = track(records, "Scoring", console=console, transient=True)
    scores = score_photos(dataset, progress, predict)
    metrics = about | scores.metrics
    if out is not None:
        write_csv(scores.rows, Path(out, "per_image.csv"))
        save_picture(scores.example, Path(out, "example.png"))
        write_json(Path(out, "metrics.json"), metrics)
    return metrics


def _trained_on(records: Sequence[Record], training: Provenance) -> list[str]:
    seen = [record.name for record in records if record.digest in training.training_photos]
    if seen:
        _log.warning(
            "The model was trained on %d of these %d photos, such as %s, so the scores flatter it.",
            *(len(seen), len(records), seen[0]),
        )
    return seen
