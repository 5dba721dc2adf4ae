"""A user's own data set, as folders or a CSV manifest. docs/own_data.md has the layouts."""

from drjax.data.own.reading import NAME, find, read_manifest

__all__ = ["NAME", "find", "read_manifest"]
