"""`data.text_encoder`: the tokens and vectors that it gives a data set."""

import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer, normalizers

from benchmarks import tiny_models
from common.data.types import PADDING
from common.pretrained import encoders, model_files, text_settings
from tests.data.folders import load, refusal, row, write, write_set


def vectors(dataset, split="train", number=0):
    tokens = dataset.splits[split].tokens[number]
    return dataset.lexicon.vectors[tokens[tokens != PADDING]]


@pytest.mark.parametrize("family", ["bert", "siglip"])
def test_a_sentence_is_encoded_alike_alone_and_among_longer_ones(family, request, monkeypatch):
    monkeypatch.setattr(encoders, "BATCH", 2)
    encoder = encoders.SentenceEncoder(model_files.find(str(request.getfixturevalue(family))))
    (alone,) = encoder.encode(["opens the door"])
    among, endless, other = encoder.encode(["opens the door", "sits " * 99, "shuts the door"])
    assert alone.shape == (4, tiny_models.DIM)
    np.testing.assert_allclose(among, alone, atol=1e-5)
    np.testing.assert_allclose(np.mean(alone**2, axis=1), 1, atol=1e-5)
    assert len(endless) == 1 + tiny_models.PLACES - {"bert": 2, "siglip": 1}[family]
    assert np.abs(other[0] - alone[0]).max() > 1e-3


def test_case_and_spacing_change_nothing_and_the_cache_is_used(tmp_path, bert, monkeypatch):
    def written(name, query):
        rows = {"train": [row(0, "a", query=query), row(1, "b", query="sits")], "val": [row(2)]}
        return write_set(tmp_path / name, **rows)

    plain = load(written("plain", "opens a door"), text_encoder=str(bert))
    assert plain.lexicon.words == () and not plain.lexicon.vectors[:2].any()
    assert (len(vectors(plain)), len(vectors(plain, number=1))) == (4, 2)
    np.testing.assert_array_equal(vectors(plain), vectors(plain, "val"))
    other = load(written("other", "shuts a door"), text_encoder=str(bert))
    assert other.fingerprint != plain.fingerprint

    monkeypatch.setattr(encoders, "SentenceEncoder", None)
    shouted = load(written("shouted", " OPENS \u00a0a  Door"), text_encoder=str(bert))
    assert shouted.fingerprint == plain.fingerprint
    np.testing.assert_array_equal(vectors(shouted), vectors(plain))


def test_the_fingerprint_follows_the_weights_and_not_their_place(root, bert, tmp_path):
    moved = shutil.copytree(bert, tmp_path / "moved")
    first = load(root, text_encoder=str(bert))
    assert load(root, text_encoder=str(moved)).fingerprint == first.fingerprint
    changed = load(root, text_encoder=str(tiny_models.write_bert(moved, seed=1)))
    assert changed.fingerprint != first.fingerprint
    assert not np.allclose(vectors(changed), vectors(first))


def test_cutting_a_query_keeps_the_embedding_of_all_of_it(root, bert):
    whole, cut = (load(root, text_encoder=str(bert), max_words=most) for most in (8, 2))
    np.testing.assert_array_equal(vectors(cut), vectors(whole)[:2])


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", "cut off", "cannot use model.safetensors"),
        ("tokenizer.json", "{}", "cannot use tokenizer.json"),
        ("config.json", "[1", "cannot use config.json"),
        ("config.json", {"model_type": "gpt2"}, "of type 'gpt2'"),
        ("config.json", {"model_type": "bert", "num_attention_heads": 2}, "layer.1"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling_mode is 'median'"),
    ],
)
def test_a_damaged_or_foreign_model_is_named(root, bert, tmp_path, file, content, cause):
    folder = shutil.copytree(bert, tmp_path / "model")
    if content is None:
        (folder / file).unlink()
    else:
        write(folder / file, content if isinstance(content, str) else json.dumps(content))
    message = refusal(load, root, text_encoder=str(folder))
    assert cause in message and str(folder) in message


def test_it_replaces_word_vectors_and_clashes_with_text_features(root, bert, messages):
    assert load(root, text_encoder=str(bert), word_vectors="absent.txt").lexicon.encoder
    assert "data.word_vectors is not read" in messages.text
    assert "both set" in refusal(load, root, text_encoder=str(bert), text_features="features")
    assert "trained on words" in refusal(load, root, load(root).lexicon, text_encoder=str(bert))


def variant(bert, folder, normalizer=None, **files):
    """`bert` with other settings, and with `Door` in the place of `screen`."""
    tokenizer = Tokenizer.from_str((bert / "tokenizer.json").read_text().replace("screen", "Door"))
    tokenizer.normalizer = normalizer
    tokenizer.save(str(shutil.copytree(bert, folder) / "tokenizer.json"))
    for name, content in files.items():
        file = text_settings.POOLING if name == "pooling" else f"{name}.json"
        write(folder / file, json.dumps(content))
    return model_files.find(str(folder))


LOWER, KEEPING = normalizers.BertNormalizer(), normalizers.BertNormalizer(lowercase=False)


@pytest.mark.parametrize(
    ("normalizer", "files", "suffix"),
    [
        (LOWER, {"pooling": {"pooling_mode": "mean"}}, ""),
        (LOWER, {"pooling": {"pooling_mode": "mean_sqrt_len_tokens"}}, ""),
        (LOWER, {"pooling": {"pooling_mode": "cls"}}, "-cls"),
        (LOWER, {"pooling": {"pooling_mode": ["max"]}}, "-max"),
        (LOWER, {"pooling": {"pooling_mode_cls_token": 1, "pooling_mode_mean_tokens": 0}}, "-cls"),
        (LOWER, {"tokenizer_config": {"model_max_length": 9}}, "-9"),
        (LOWER, {"tokenizer_config": {"model_max_length": 1e30, "do_lower_case": False}}, "-cased"),
        (KEEPING, {}, "-cased"),
        (KEEPING, {"tokenizer_config": {"do_lower_case": True}}, ""),
        (KEEPING, {"sentence_bert_config": {"do_lower_case": True}}, ""),
        (normalizers.NFKC(), {"tokenizer_config": {"do_lower_case": True}}, "-cased"),
        (normalizers.Sequence([normalizers.Lowercase(), KEEPING]), {}, ""),
    ],
)
def test_the_publishers_settings_are_read(bert, tmp_path, normalizer, files, suffix, messages):
    model = variant(bert, tmp_path / "model", normalizer, **files)
    assert text_settings.read(model).suffix == suffix and not messages.text


def test_what_is_not_applied_is_named(bert, tmp_path, messages):
    modules = [{"type": f"sentence_transformers.models.{x}"} for x in ("Pooling", "Dense")]
    files = {"modules": modules, "config_sentence_transformers": {"default_prompt_name": "query"}}
    pooling = {"pooling_mode": ["cls", "max"]}
    text_settings.read(variant(bert, tmp_path / "model", pooling=pooling, **files))
    assert "without its max pooling and Dense module and default prompt" in messages.text


def test_a_cased_encoder_gets_its_capitals(bert, tmp_path):
    cased = {"do_lower_case": False, "model_max_length": 5}
    model = variant(bert, tmp_path / "model", LOWER, tokenizer_config=cased)
    queries = "the Door", "the  door", "opens " * 9
    rows = [row(n, vid, query=x) for n, (vid, x) in enumerate(zip("abb", queries, strict=True))]
    dataset = load(write_set(tmp_path / "set", train=rows, val=[row(3)]), text_encoder=model.name)
    plain = encoders.SentenceEncoder(model_files.find(str(bert)))
    for number, wanted in enumerate(plain.encode(["the screen", "the door", "opens " * 3])):
        np.testing.assert_allclose(vectors(dataset, number=number), wanted, atol=1e-5)
