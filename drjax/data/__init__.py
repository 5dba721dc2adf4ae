"""Fundus data sets: finding, caching, splitting, cutting and augmenting them."""

from typing import Any

# NumPy arrays on the host, and JAX arrays inside a step. It is here so that a task can name it
# without loading Grain and TFDS, which predicting does not need.
Batch = dict[str, Any]
