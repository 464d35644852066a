"""Frozen pretrained encoders of sentences and frames, run in JAX on their publishers' weights."""
