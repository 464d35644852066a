"""Finished and unfinished runs as tables, charts and a page. Nothing here imports JAX."""
