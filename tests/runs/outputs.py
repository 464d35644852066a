"""Reads what a run leaves in its work directory."""

import numpy as np

from tests.tiny import read_lines


def figures(workdir):
    """The bytes of every file that holds a loss, a label or a prediction."""
    paths = [*workdir.glob("*.jsonl"), *workdir.glob("saliency*"), workdir / "results.json"]
    return {path.name: path.read_bytes() for path in paths}


def everything(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def losses(workdir):
    return np.array(
        [line["loss"] for line in read_lines(workdir / "metrics.jsonl") if "loss" in line]
    )


def windows(workdir):
    lines = read_lines(workdir / "predictions_test.jsonl")
    return np.array([line["pred_relevant_windows"][0] for line in lines])


def assert_close_runs(workdir, expected):
    np.testing.assert_allclose(losses(workdir), losses(expected), rtol=1e-4)
    np.testing.assert_allclose(windows(workdir), windows(expected), atol=1e-2)
