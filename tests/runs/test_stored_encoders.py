"""What a release made with pretrained models goes on as it began.

ffbdbab wrote `stored/shipped/encoders.tar.xz`, whose paths were then made relative. `bert` is cased
and pools by its first token, which that release ignored. `videos/5.mp4` is HD with no colour tags.
`answer.json` is what `run` answered for that video.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from common import api
from common.data.features import extraction
from common.runs import experiment, exported, opening, scored_data, workdir
from common.video import folders
from tests import tiny
from tests.runs.outputs import everything


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    archive = Path(__file__).with_name("stored") / "shipped/encoders.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_its_features_stay_and_only_a_new_folder_gets_the_colours_of_hd():
    def extracted(out):
        assert not folders.extract(Path("videos"), out, "siglip", 2)
        return extraction.read(out).extractor.version

    before = everything(old := Path("set/features"))
    assert not folders.update(folders.find_videos(Path("videos")), old, None, 2)
    assert everything(old) == before
    shutil.copy("videos/5.mp4", "videos/hd.mp4")
    assert (extracted(old), extracted(Path("new"))) == (1, 2)
    released = np.load(old / "5.npy")
    np.testing.assert_allclose(np.load(old / "hd.npy"), released, atol=5e-3)
    np.testing.assert_allclose(np.load("new/0.npy"), np.load(old / "0.npy"), atol=5e-3)
    assert np.abs(np.load("new/hd.npy") - released).max() > 0.02


@pytest.mark.slow
def test_its_run_answers_as_it_did():
    expected = json.loads(Path("answer.json").read_text())
    again = api.export(None, "run", "again.safetensors")
    assert exported.find(again).extractor.version == 1
    for place in ("run", "model.safetensors"):
        model = api.open_model(place, "siglip", {"data.text_encoder": "bert"})
        answer = model.open_video("videos/5.mp4").locate("Red screen")
        np.testing.assert_allclose(answer.windows, expected["pred_relevant_windows"], atol=1e-3)
        assert answer.presence == pytest.approx(expected["presence"], abs=1e-3)


def test_its_run_reads_its_sentences_as_it_did_to_resume_and_in_another_set(messages):
    def sentences(dataset):
        return dataset.lexicon.vectors[dataset.splits["test"].tokens]

    config = tiny.config("cotel", "set", data__text_encoder="bert", train__epochs=3)
    record = workdir.read_record(Path("run"))
    with experiment.started(tiny.METHODS["cotel"], config, "run") as run:
        assert run.dataset.fingerprint == record["data_fingerprint"]
    assert "in lower case" in messages.text
    assert not np.allclose(sentences(api.load_dataset(config.data)), sentences(run.dataset))

    shutil.copytree("set/features", "other/features")
    shutil.copy("set/test.jsonl", "other")
    saved = opening.open_saved(None, "run", {"data.root": "other"})
    _, other, _ = scored_data.read(saved, ["data.root"], None)
    np.testing.assert_allclose(sentences(other), sentences(run.dataset), atol=1e-5)
