"""Resolves what `--model` says to the folders that hold its bundles."""

import re
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub

from drjax import shipped
from drjax.errors import DrjaxError, first_line
from drjax.inference.bundle import CARD, FOLDER_IN_RUN, WEIGHTS, read_card

Models = str | Path | Sequence[str | Path] | None

SHIPPED = "shipped"
_REPOSITORY = re.compile(r"(?P<name>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>.+))?")


def fold_folder(run: Path, fold: int) -> Path:
    return run / f"fold_{fold}"


def resolve_models(models: Models) -> list[Path]:
    """Finds the bundles of runs, runs of folds, bundles, "shipped" and Hugging Face names."""
    listed = [models] if isinstance(models, str | Path) else models or [SHIPPED]
    return [folder for model in listed for folder in _folders(model)]


def resolve_one(model: Models) -> Path:
    first, *others = resolve_models(model)
    if others:
        raise DrjaxError(f"This takes one model, not an ensemble. Give one, such as {first}.")
    return first


def _folders(model: str | Path) -> list[Path]:
    path = Path(model).expanduser()
    if (first := fold_folder(path, 0)).is_dir():
        card = read_card(first / FOLDER_IN_RUN / CARD)
        return [fold_folder(path, k) for k in range((card and card.training.split.folds) or 1)]
    if isinstance(model, str) and not path.exists():
        if model == SHIPPED:
            return [shipped.BUNDLE]
        # Where runs/ exists, a slip such as runs/dmeo is not sent to the Hub.
        if (found := _REPOSITORY.fullmatch(model)) and not Path(found["owner"]).exists():
            return [_download(found["name"], found["revision"])]
    return [path]


def _download(name: str, revision: str | None) -> Path:
    try:
        snapshot = Path(huggingface_hub.hf_hub_download(name, CARD, revision=revision)).parent
        # The snapshot's name is its commit, so the weights are those of this card.
        huggingface_hub.hf_hub_download(name, WEIGHTS, revision=snapshot.name)
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it has.
        raise DrjaxError(
            f"{name} is no folder here, and Hugging Face gives no bundle of that name: "
            f"{first_line(error)}\nCheck the name and the connection."
        ) from error
    return snapshot
