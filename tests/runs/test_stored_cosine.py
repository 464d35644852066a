"""A matcher that a release started from the cosine keeps the plain one.

ffbdbab wrote `stored/shipped/cosine.tar.xz` on synthetic data, and its paths were made relative.
`answer.json` is what `run` answered, and `longer.jsonl` what a run of one more epoch did.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from common import api
from tests import tiny
from tests.matcher import shared
from tests.runs.outputs import windows

pytestmark = pytest.mark.slow


def test_it_answers_as_it_did_and_resumes_by_its_command(tmp_path, monkeypatch, messages):
    config = shared.config("cotel", tmp_path / "data", train__epochs=3)
    archive = Path(__file__).with_name("stored") / "shipped/cosine.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    expected = json.loads(Path("answer.json").read_text())
    for place in ("run", "model.safetensors"):
        video = api.open_model(place).open_features("data/features/test0.npy", 32)
        [answer] = video.locate_all(["door"], ["data/text/33.npz"])
        np.testing.assert_allclose(answer.windows, expected["pred_relevant_windows"], atol=1e-4)
        assert (answer.presence, answer.present) == (pytest.approx(expected["presence"]), None)

    api.train_and_evaluate(tiny.METHODS["cotel"], config, "run")
    assert "matching.whitening=False, matching.regression=0.0" in messages.text
    longer = [line["pred_relevant_windows"][0] for line in tiny.read_lines(Path("longer.jsonl"))]
    np.testing.assert_allclose(windows(Path("run")), longer, atol=1e-3)
