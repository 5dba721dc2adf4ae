"""From photos on disk to masks, overlays, tables and a report."""

from drjax.prediction.folders import predict_photos

__all__ = ["predict_photos"]
