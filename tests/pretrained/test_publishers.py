"""The encoders give what their publishers' code gives.

The expected values are the first four of each output of transformers 5.27.1 on the same tiny
models, with text scaled as ours is, and of sentence-transformers 6.3.0 for pooling and Dense.
benchmarks/encoder_parity.py compares the real ones.
"""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from common.pretrained import model_files, text_settings
from common.pretrained.encoders import FrameEncoder, SentenceEncoder
from common.pretrained.text_settings import TextSettings
from tests.data.folders import write


@pytest.mark.parametrize(
    ("family", "sentence", "last_word"),
    [
        ("bert", [0.645, 0.4466, -0.9482, -1.4875], [0.7804, 0.3859, -1.2856, -1.3708]),
        ("siglip", [0.1922, 0.6282, 1.0759, 1.3043], [0.9112, 1.751, 0.6082, 0.7945]),
    ],
)
def test_a_sentence(family, sentence, last_word, request):
    encoder = SentenceEncoder(model_files.find(str(request.getfixturevalue(family))))
    (rows,) = encoder.encode(["opens the door"])
    np.testing.assert_allclose(rows[[0, -1], :4], [sentence, last_word], atol=1e-4)


@pytest.mark.parametrize(
    ("pooling", "sentence"),
    [
        ("cls", [0.7579, 0.4187, -1.1602, -1.3948]),
        ("max", [0.8156, 0.5097, 0.2594, -1.429]),
        ("weightedmean", [0.6331, 0.4577, -0.9579, -1.4908]),
        ("lasttoken", [0.672, 0.5004, -1.1787, -1.4201]),
    ],
)
def test_each_kind_of_pooling(bert, pooling, sentence):
    encoder = SentenceEncoder(model_files.find(str(bert)), TextSettings(pooling))
    (rows,) = encoder.encode(["opens the door"])
    np.testing.assert_allclose(rows[0, :4], sentence, atol=1e-4)


@pytest.mark.parametrize(
    ("pooling", "activation", "sentence"),
    [
        ("cls", "Tanh", [1.3662, 1.7499, 0.6632, -0.6886]),
        ("mean_sqrt_len_tokens", "Tanh", [0.9676, 1.3727, 0.4698, -1.0449]),
        ("mean", "Identity", [1.3246, 1.7676, 0.827, -0.6487]),
    ],
)
def test_a_dense_module(bert, tmp_path, messages, pooling, activation, sentence):
    folder = shutil.copytree(bert, tmp_path / "model")
    config = {"out_features": 8, "activation_function": f"torch.nn.modules.{activation}"}
    write(folder / "1_Pooling/config.json", json.dumps({"pooling_mode": pooling}))
    write(folder / "2_Dense/config.json", json.dumps(config))
    write(folder / "modules.json", json.dumps([{"type": "sentence_transformers.models.Dense"}]))
    weights = {"linear.weight": np.tri(8, dtype="f") / 4, "linear.bias": np.full(8, 0.1, "f")}
    save_file(weights, folder / "2_Dense/model.safetensors")
    encoder = SentenceEncoder(model := model_files.find(str(folder)))
    (rows,) = encoder.encode(["opens the door"])
    np.testing.assert_allclose(rows[0, :4], sentence, atol=1e-4)
    assert not messages.text

    save_file({name: 2 * x for name, x in weights.items()}, folder / "2_Dense/model.safetensors")
    assert text_settings.read(model).suffix != encoder.settings.suffix
    write(folder / "2_Dense/config.json", json.dumps(config | {"out_features": 4}))
    assert not text_settings.read(model).dense and "without its Dense module" in messages.text


def test_a_frame(siglip):
    frame = (np.arange(30 * 20 * 3).reshape(30, 20, 3) * 7 % 256).astype(np.uint8)
    (rows,) = FrameEncoder(model_files.find(str(siglip))).encode([frame])
    np.testing.assert_allclose(rows[0, :4], [1.772, -0.1203, -1.1177, 3.6935], atol=2e-3)
