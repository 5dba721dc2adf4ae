"""The study of Furtado (2020), as calls of `train`, `evaluate` and `compare`."""

from drjax.reproduction.runner import study

__all__ = ["study"]
