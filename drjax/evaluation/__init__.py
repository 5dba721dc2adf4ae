"""Scores a model, or any tool's prediction files, against a data set's masks."""

from drjax.evaluation.evaluate import evaluate

__all__ = ["evaluate"]
