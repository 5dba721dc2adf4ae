"""Saves a model as a bundle or as ONNX."""

from drjax.exporting.exporter import export

__all__ = ["export"]
