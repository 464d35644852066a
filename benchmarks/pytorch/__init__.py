"""COTEL and CCL in PyTorch: the reference for the parity tests, and the speed benchmark's baseline.

Nothing here imports JAX. Modules are named as in the Flax models, which `weights.py` relies on.
"""
