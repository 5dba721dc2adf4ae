"""The latest state, to resume from, and the best variables, to ship."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from drjax.errors import DrjaxError, first_line
from drjax.models.pretrained import Variables
from drjax.training.step import State

# The collection under which a checkpoint holds the EMA.
_EMA = "average"


class Checkpoints:
    """Two Orbax managers, since one with a `best_fn` would delete the latest checkpoint."""

    def __init__(self, folder: Path) -> None:
        # A save in the foreground fails where it can be reported, before the next step.
        options = {
            "max_to_keep": 1,
            "enable_async_checkpointing": False,
            "cleanup_tmp_directories": True,
        }
        self._latest, self._best = (_manager(folder, k, **options) for k in ("latest", "best"))

    @property
    def latest_step(self) -> int:
        return self._latest.latest_step() or 0

    @property
    def best_step(self) -> int | None:
        return self._best.best_step()

    def save_latest(self, step: int, state: State) -> None:
        _save(self._latest, step, _as_stored(state))

    def offer_best(self, step: int, variables: Variables, score: float) -> None:
        """Keeps the variables if no earlier ones scored higher."""
        # A resumed run may repeat the step that is already the best.
        if step not in self._best.all_steps():
            _save(self._best, step, variables, {"score": score})

    def restore_latest(self, shapes: State) -> State:
        stored = _restore(self._latest, self.latest_step, _as_stored(shapes))
        ema = stored["variables"].pop(_EMA, None)
        return State(stored["variables"], stored["optimizer"], jnp.int32(self.latest_step), ema)

    def restore_best(self, shapes: Variables) -> Variables:
        return _restore(self._best, self.best_step, shapes)


def saved_steps(folder: Path) -> dict[str, int]:
    """Returns the steps of "best" and "latest", where they exist, without disturbing a live run."""
    kinds = (kind for kind in ("best", "latest") if (folder / kind).is_dir())
    steps = {kind: _manager(folder, kind, read_only=True) for kind in kinds}
    found = {k: m.best_step() if k == "best" else m.latest_step() for k, m in steps.items()}
    return {kind: step for kind, step in found.items() if step is not None}


def read_variables(folder: Path, kind: str, step: int) -> Variables:
    """Reads the model in a checkpoint, without knowing its network."""
    manager = _manager(folder, kind, read_only=True)
    with _reading(manager.directory / str(step)):
        shapes = manager.item_metadata(step).tree
    tree = _restore(manager, step, shapes)
    return tree["variables"].get(_EMA, tree["variables"]) if kind == "latest" else tree


def _as_stored(state: State) -> dict[str, Any]:
    ema = {} if state.ema is None else {_EMA: state.ema}
    return {"variables": {**state.variables, **ema}, "optimizer": state.optimizer}


def _manager(folder: Path, kind: str, **settings: Any) -> ocp.CheckpointManager:
    path, is_best = folder.absolute() / kind, kind == "best"
    options = ocp.CheckpointManagerOptions(best_fn=_score if is_best else None, **settings)
    # Orbax reads each checkpoint's score here, and takes a missing one for none.
    with _reading(path):
        manager = ocp.CheckpointManager(
            path, options=options, item_handlers=ocp.StandardCheckpointHandler()
        )
        if is_best and manager.all_steps() and manager.best_step() is None:
            raise FileNotFoundError("its score is missing")
    return manager


def _score(metrics: dict[str, float]) -> float:
    return metrics["score"]


def _save(manager: ocp.CheckpointManager, step: int, tree: Any, metrics: Any = None) -> None:
    try:
        manager.save(step, args=ocp.args.StandardSave(tree), metrics=metrics, force=True)
    except (OSError, ValueError) as error:
        raise DrjaxError(
            f"Can't save step {step} in {manager.directory}: {first_line(error)}\n"
            "The previous checkpoint is whole. Free some space, then run the same command."
        ) from error


def _restore(manager: ocp.CheckpointManager, step: int | None, shapes: Any) -> Any:
    # Naming a device of this machine lets a checkpoint from any other layout open.
    here = NamedSharding(Mesh(jax.local_devices()[:1], ("batch",)), PartitionSpec())
    target = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=here), shapes)
    with _reading(manager.directory / str(step)):
        return manager.restore(step, args=ocp.args.StandardRestore(target))


@contextlib.contextmanager
def _reading(checkpoint: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # TensorStore's failures arrive as bare exceptions.
        raise DrjaxError(
            f"Can't read the checkpoint {checkpoint}: "
            f"{first_line(error)}\nRestore it, or train in another --workdir."
        ) from error
