"""The training loop: steps, with logging, validation and checkpoints between them."""

import contextlib
import dataclasses
import logging
import math
import signal
import threading
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from drjax import hosts
from drjax.config import TrainConfig
from drjax.data import Batch
from drjax.errors import DrjaxError
from drjax.tasks.base import LossTerms
from drjax.training.checkpoints import Checkpoints
from drjax.training.devices import ShardedStep
from drjax.training.logs import RunLog, RunProgress
from drjax.training.step import State
from drjax.training.validation import Validator

_log = logging.getLogger(__name__)
_STEPS_BETWEEN_VOTES = 10


@dataclasses.dataclass(frozen=True)
class Loop:
    config: TrainConfig
    steps: int
    step: ShardedStep
    checkpoints: Checkpoints
    validator: Validator | None
    log: RunLog | None  # Only the main process has one.
    progress: RunProgress

    def run(self, state: State, batches: Iterator[Batch], until: int) -> State:
        """Trains from the latest checkpoint's step to `until`, which is always saved."""
        first = self.checkpoints.latest_step
        earlier: LossTerms | None = None
        with _noting_signals() as stop:
            for step in range(first + 1, until + 1):
                state, terms = self.step(state, next(batches))
                # Waiting for the step before keeps one queued, so the device never idles.
                if earlier:
                    self.progress.update(step - 1, self._finite(step - 1, earlier)["loss"])
                earlier, stopping = terms, _agree_to_stop(stop, step)
                self._between_steps(step, state, terms, save=stopping or step == until)
                if stopping and step < self.steps:
                    _log.info("Saved step %d. The same command resumes from there.", step)
                    hosts.wait()
                    raise KeyboardInterrupt
        self.progress.update(until, self._finite(until, terms)["loss"])
        if until < self.steps and any(hosts.gather(stop.is_set())):
            raise KeyboardInterrupt  # It came while that last step was being saved.
        return state

    def _between_steps(self, step: int, state: State, terms: LossTerms, save: bool) -> None:
        def due(interval: int) -> bool:
            return step % interval == 0 or step == self.steps

        validates = self.validator is not None and due(self.config.validate_every)
        saves = save or due(self.config.checkpoint_every)
        if not (validates or saves or due(self.config.log_every)):
            return
        entry: dict[str, Any] = self._finite(step, terms)
        if (validates or saves) and not _all_finite(state.variables):
            raise self._diverged(step)
        if self.validator and validates:
            entry["validation"] = self.validator(step, state.final_variables)
        if self.log and (validates or due(self.config.log_every)):
            self.log.write(step, entry)
        # The checkpoint comes last: whatever precedes it is redone if the process dies.
        if saves:
            self.checkpoints.save_latest(step, state)

    def _finite(self, step: int, terms: LossTerms) -> dict[str, Any]:
        values = {name: float(value) for name, value in terms.items()}
        if not math.isfinite(values["loss"]):
            raise self._diverged(step)
        return values

    def _diverged(self, step: int) -> DrjaxError:
        saved = self.checkpoints.latest_step
        kept = f"The checkpoint of step {saved} is kept." if saved else "Nothing was saved yet."
        return DrjaxError(
            f"The loss or the weights are not finite at step {step}. {kept} In another --workdir, "
            "lower --config.optimizer.learning_rate or set --config.optimizer.clip_norm=1."
        )


def _agree_to_stop(stop: threading.Event, step: int) -> bool:
    """Makes all processes stop at one step, though a signal reaches them at different ones."""
    is_due = jax.process_count() == 1 or step % _STEPS_BETWEEN_VOTES == 0
    return is_due and any(hosts.gather(stop.is_set()))


@jax.jit
def _all_finite(tree: Any) -> jax.Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


@contextlib.contextmanager
def _noting_signals() -> Iterator[threading.Event]:
    """Turns the first Ctrl-C or SIGTERM into a request to stop. A second acts as usual."""
    stop = threading.Event()
    # Only the main thread may handle signals.
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    before = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def request_stop(*_: Any) -> None:
        stop.set()
        restore()
        _log.info("Stopping shortly, to save the run.")

    for number in numbers:
        signal.signal(number, request_stop)
    try:
        yield stop
    finally:
        restore()
