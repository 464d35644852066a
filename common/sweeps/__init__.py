"""Sweeps: many runs of one method, searched by Optuna. `common.sweep` is the command."""
