"""Encoders. Each returns its feature maps by name."""
