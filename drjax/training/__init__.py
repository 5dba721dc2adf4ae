"""One training loop for every network."""

from drjax.training.train import train

__all__ = ["train"]
