"""Scores a model, or any tool's prediction files, against a data set's masks."""

from drjax.evaluation.evaluator import evaluate
from drjax.evaluation.step import make_eval_step

__all__ = ["evaluate", "make_eval_step"]
