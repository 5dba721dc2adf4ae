"""Trained models: storing them, and running them on photos."""
