"""Segmentation metrics, in two halves.

Counting functions (`score_histogram`, `confusion_matrix`, `boundary_counts`) are pure JAX, work
inside jitted code and return int32. Add their results up on the host in int64, which int32 cannot
do past 175 native photos, and the scoring functions turn the sums into floats, or None where a
score is undefined. `Scorer` does all of this for a stream of photos.
"""

from drjax.metrics.boundary import bf_score, boundary_counts
from drjax.metrics.confusion import confusion_matrix, confusion_scores, overlap_scores
from drjax.metrics.counts import Counts
from drjax.metrics.lesions import froc_counts, lesion_counts, sensitivity_at
from drjax.metrics.precision_recall import aupr11, average_precision, score_histogram
from drjax.metrics.scorer import Scorer

__all__ = [
    "Counts",
    "Scorer",
    "aupr11",
    "average_precision",
    "bf_score",
    "boundary_counts",
    "confusion_matrix",
    "confusion_scores",
    "froc_counts",
    "lesion_counts",
    "overlap_scores",
    "score_histogram",
    "sensitivity_at",
]
