"""Fine-tuning: a recipe that takes its network, scale and weights from a trained model."""

import copy
import dataclasses
import logging

import jax
import numpy as np

from drjax.classes import positions
from drjax.config import Config
from drjax.errors import DrjaxError
from drjax.inference.bundle import Bundle, Card
from drjax.inference.predictor import runnable
from drjax.inference.resolving import resolve_one
from drjax.models.pretrained import Variables, load_pretrained
from drjax.tasks import build_task
from drjax.tasks.base import Task

_log = logging.getLogger(__name__)


def open_start(config: Config) -> Bundle:
    return Bundle.open(resolve_one(config.start_from))


def resolve(config: Config, start: Card | None = None) -> tuple[Config, Card | None]:
    """Returns the recipe with what `start_from` decides of it, and that model's card."""
    if config.start_from is None:
        return config, None
    start, config = start or open_start(config).card, copy.deepcopy(config)
    model = runnable(start.model, config.model.network, config.start_from or "")
    config.model = dataclasses.replace(model, pretrained=None)
    config.data.framing = start.preprocessing.framing
    config.data.light_sigma = start.preprocessing.light_sigma
    config.data.light_by_channel = start.preprocessing.light_by_channel
    config.data.scale *= start.preprocessing.scale
    build_task(model, start.classes).suit_recipe(config)
    return config, start


def initial_variables(config: Config, task: Task, card: Card) -> Variables:
    """Returns the variables that a run begins with: the start's, pretrained or random."""
    variables = task.initialise(jax.random.key(config.seed))
    if config.start_from is not None:
        return transfer(open_start(config), variables, card)
    if config.model.pretrained is not None:
        return load_pretrained(variables, config.model.pretrained)
    return variables


def transfer(start: Bundle, fresh: Variables, card: Card) -> Variables:
    """Gives the start's variables outputs for the card's classes. New ones come from `fresh`."""
    classes = card.classes
    sources = positions(classes, start.card.classes)
    kept = [name for name, source in zip(classes, sources, strict=True) if source is not None]
    _log.info(
        "Fine-tuning a model of %s. Carried over: %s. New: %s.",
        ", ".join(start.card.classes),
        *(", ".join(names) or "none" for names in (kept, [c for c in classes if c not in kept])),
    )
    # The layers that score classes are those that grow with one class more.
    wider = build_task(card.model, [*classes, "one more"]).initialise
    shapes = jax.eval_shape(wider, jax.random.key(0))

    def leaf(new: jax.Array, old: np.ndarray, grown: jax.ShapeDtypeStruct) -> np.ndarray:
        if new.shape == grown.shape:
            return old.reshape(new.shape)
        # Their last axis is `repeats` runs of the classes, each perhaps after a background.
        repeats = grown.shape[-1] - new.shape[-1]
        ours, theirs = (np.array(x).reshape(*x.shape[:-1], repeats, -1) for x in (new, old))
        first = ours.shape[-1] - len(classes)
        ours[..., :first] = theirs[..., :first]
        for index, source in enumerate(sources):
            if source is not None:
                ours[..., first + index] = theirs[..., first + source]
        return ours.reshape(new.shape)

    try:
        return jax.tree.map(leaf, fresh, start.variables, shapes)
    except ValueError as error:
        raise DrjaxError(f"The start's weights don't fit its network: {error}") from error
