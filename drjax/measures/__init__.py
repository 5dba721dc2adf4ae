"""Measures of a whole eye, which need no trained network."""
