"""One step and one loop for every network. A recipe is config values, and a task is the rest."""

from drjax.training.step import State, init_state, make_train_step
from drjax.training.trainer import train

__all__ = ["State", "init_state", "make_train_step", "train"]
