"""Saves a model as a bundle or as ONNX."""

from drjax.exporting.export import export

__all__ = ["export"]
