"""Array operations, tuned per platform: arrays in, arrays out."""
