"""Fundus data sets: finding, caching, splitting, cutting and augmenting them."""
