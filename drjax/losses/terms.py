"""Losses as weighted terms that can be measured on parts of a batch."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxtyping import Array, Float

from drjax.losses.inputs import Activation

LossFunction = Callable[..., Float[Array, ""]]


class Term(NamedTuple):
    """A loss in two halves, with its weight.

    Attributes:
        measure: takes a loss's arguments, and returns arrays with a first axis of examples.
        reduce: takes those arrays for the whole batch, and returns the loss.
    """

    measure: Callable[..., Any]
    reduce: Callable[[Any], Float[Array, ""]]
    weight: float = 1.0


Loss = LossFunction | Mapping[str, Term]


def as_terms(loss: Loss, activation: Activation) -> Mapping[str, Term]:
    return loss if isinstance(loss, Mapping) else {"loss": whole_term(loss, 1.0, activation)}


def takes(loss: LossFunction, keyword: str) -> bool:
    parameters = inspect.signature(loss).parameters
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def whole_term(loss: LossFunction, weight: float, activation: Activation) -> Term:
    """Makes a term of any function, by keeping its arguments until the batch is whole.

    The function is given `valid` and `activation` if it takes them.
    """
    # What a partial has bound is the user's choice.
    bound = getattr(loss, "keywords", {})

    def measure(logits: Array, targets: Array, *, valid: Array | None, **_: Any) -> Any:
        if valid is not None and not takes(loss, "valid"):
            raise ValueError("The batch has `valid`, so the loss must take that keyword.")
        return logits, targets, valid

    def reduce(arguments: Any) -> Float[Array, ""]:
        logits, targets, valid = arguments
        options = {"valid": valid, "activation": activation}
        return loss(
            logits,
            targets,
            **{k: v for k, v in options.items() if takes(loss, k) and k not in bound},
        )

    return Term(measure, reduce, weight)
