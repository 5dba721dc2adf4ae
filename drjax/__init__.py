"""Finds diabetic-retinopathy lesions in fundus photos."""

__version__ = "0.1.0"
