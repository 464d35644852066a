"""The CPU's and the GPU's forms against the plain one. A GPU's run here, with XLA's attention."""

import dataclasses
import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from ccl_jax.labels import Source
from ccl_jax.objective import MeanTeacher
from common.batching.feed import Tables
from common.nn import attention, gru, kernels, layers
from common.nn.kernels import Kernels
from common.nn.pooling import max_of_all, max_pool, max_pool_by_blocks
from cotel_jax.proposals import Proposals
from tests.ccl_jax import small as ccl
from tests.cotel_jax import small as cotel
from tests.cotel_jax.plain_layers import assert_close, random_params

pytestmark = pytest.mark.slow


def resized(model, **changes):
    return model.clone(sizes=dataclasses.replace(model.sizes, **changes))


def cotel_loss(**sizes):
    task = cotel.task()
    objective = dataclasses.replace(task.objective, model=resized(task.objective.model, **sizes))
    return objective, cotel.params(), None, task.hyper, {"points": cotel.ROWS}


def ccl_loss(**sizes):
    rng = np.random.default_rng(0)
    span = np.sort(rng.random((4, 4, 2), np.float32))
    labelled = {**ccl.ROWS, "span": span, "source": ccl.PRESENT * np.int32(Source.TRUTH)}
    batch = {"labelled": labelled, "unlabelled": {n: x[::-1] for n, x in ccl.ROWS.items()}}
    objective = MeanTeacher(resized(ccl.model(), **sizes))
    hyper = {"tau": 0.3, "labelled": 1.0, "consistency": 0.7}
    return objective, ccl.params(), ccl.params(seed=1), hyper, batch


def loss_function(make, kind, clip_dropout=0.0, dtype="float32"):
    objective, params, teacher, hyper, batch = make(
        kernels=kind, dropout=0.2, clip_attention_dropout=clip_dropout, dtype=dtype
    )

    def loss(params):
        return objective.loss(objective.forward(params, teacher, hyper, Tables(), batch), hyper)

    return loss, params


@pytest.fixture
def fused_calls(monkeypatch):
    """Turns on every GPU form at these sizes, and notes the implementations that are asked for."""
    asked, fused = [], jax.nn.dot_product_attention

    def without_cudnn(*arrays, implementation, **options):
        asked.append(implementation)
        return fused(*arrays, **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", without_cudnn)
    monkeypatch.setattr(attention, "_cudnn_has", lambda *_: True)
    monkeypatch.setattr(layers, "DEFER_NORM_FROM", 0)
    return asked


@pytest.mark.parametrize(("make", "passes"), [(cotel_loss, 1), (ccl_loss, 2)])
def test_every_form_has_the_plain_losses_and_gradients(make, passes, fused_calls):
    loss, params = loss_function(make, Kernels.PLAIN)
    wanted = jax.device_get(jax.jit(jax.value_and_grad(loss, has_aux=True))(params))
    for kind in (Kernels.CPU, Kernels.GPU):
        assert not fused_calls
        loss, _ = loss_function(make, kind)
        assert_close(jax.jit(jax.value_and_grad(loss, has_aux=True))(params), wanted, 2e-4)
    assert fused_calls == ["cudnn"] * passes  # CCL's student once for both halves, and its teacher.


@pytest.mark.parametrize("make", [cotel_loss, ccl_loss])
def test_gradients_in_bfloat16_stay_near_the_plain_ones(make, fused_calls):
    """Some forms exist only in bfloat16."""

    def gradients(kind, dtype):
        loss, params = loss_function(make, kind, dtype=dtype)
        return flatten_dict(jax.device_get(jax.jit(jax.grad(loss, has_aux=True))(params)[0]))

    wanted = gradients(Kernels.PLAIN, "float32")
    for kind in (Kernels.GPU, Kernels.CPU):
        found = gradients(kind, "bfloat16")
        errors = {
            path: np.linalg.norm(found[path] - x) / np.linalg.norm(x)
            for path, x in wanted.items()
            if np.linalg.norm(x) > 1e-4  # Softmax cancels a key's bias.
        }
        assert max(errors.values()) < 0.35 and 0 < np.median(list(errors.values())) < 0.1


def test_a_video_that_several_rows_read_gets_all_their_gradients():
    index, cotangent = np.array([2, 0, 2]), np.arange(6.0, dtype=np.float32).reshape(3, 1, 2)
    _, backward = jax.vjp(lambda x: kernels.take(Kernels.GPU, x, index), jnp.ones((4, 1, 2)))
    assert backward(cotangent)[0].tolist() == [[[2, 3]], [[0, 0]], [[4, 6]], [[0, 0]]]


def test_dropout_among_clips_has_its_own_rate_and_is_never_fused_away(fused_calls):
    def total(kind, rate):
        loss, params = loss_function(cotel_loss, kind, rate)
        return float(jax.jit(loss)(params)[0])

    wanted = total(Kernels.PLAIN, 0.3)
    assert total(Kernels.GPU, 0.3) == pytest.approx(wanted, rel=1e-5) and not fused_calls
    assert total(Kernels.PLAIN, 0.0) != pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("make", [cotel_loss, ccl_loss])
def test_the_plain_form_works_in_forward_mode_and_twice(make):
    loss, params = loss_function(make, Kernels.PLAIN)
    rng = np.random.default_rng(0)
    direction = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), params)

    def slope(params):
        return jax.jvp(lambda params: loss(params)[0], (params,), (direction,))[1]

    step = 1e-4
    moved = (jax.tree.map(lambda x, d, s=s: x + s * d, params, direction) for s in (step, -step))
    ahead, behind = (float(terms[0]) for terms in map(jax.jit(loss), moved))
    assert jax.jit(slope)(params) == pytest.approx((ahead - behind) / (2 * step), rel=0.05)
    two = jax.tree.map(lambda x: np.stack([x, x]), params)
    curvature = jax.eval_shape(jax.vmap(jax.grad(jax.checkpoint(slope))), two)
    assert jax.tree.map(np.shape, curvature) == jax.tree.map(np.shape, two)


@pytest.mark.parametrize(
    ("dtype", "clips", "dim", "fused"),
    [
        ("bfloat16", 6, 16, True),
        ("float32", 6, 16, False),
        ("bfloat16", 7, 16, False),
        ("bfloat16", 6, 12, False),
        ("bfloat16", 6, 272, False),
    ],
)
def test_cudnn_gets_only_what_it_accepts(dtype, clips, dim, fused, monkeypatch):
    asked = []
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda q, *_, **__: asked.append(q) or q)
    x, module = jnp.zeros((2, clips, dim), dtype), attention.Attention(2, 0.0, kernels=Kernels.GPU)
    jax.eval_shape(lambda: module.init(jax.random.key(0), x, x, None, None))
    assert bool(asked) == fused


def test_a_subclass_keeps_its_own_sentence_losses():
    class Own(MeanTeacher):
        def sentence_losses(self, params, tables, rows):
            return {**super().sentence_losses(params, tables, rows), "own": rows["real"]}

    objective, params, teacher, hyper, batch = ccl_loss(kernels=Kernels.CPU, dropout=0.2)
    forward = Own(objective.model).forward
    assert {"own", "consistency"} < set(
        jax.eval_shape(forward, params, teacher, hyper, Tables(), batch)
    )


@pytest.mark.parametrize(
    ("clips", "widths", "stride"),
    [(12, (0.25, 0.5), 0.34), (37, (0.03, 0.1, 0.27, 1.0), 0.25), (2, (0.5,), 1.0)]
    + [(1, (1.0,), 1.0), (5, (1.0,), 1.0), (70, (0.23, 0.6), 0.15)],
)
def test_the_gpus_pooling_equals_the_plain_one(clips, widths, stride):
    """Small whole numbers are exact in bfloat16, and tie often."""
    windows, rng = Proposals(clips, widths, stride).clips, np.random.default_rng(clips)
    x = rng.integers(-9, 4, (2, clips, 5)).astype(jnp.bfloat16) * jnp.bfloat16(0.25)
    cotangent = rng.integers(-2, 3, (2, len(windows), 5)).astype(jnp.bfloat16)

    def both(pool):
        pooled, backward = jax.vjp(lambda x: pool(x, windows), x)
        return pool(x, windows), pooled, *backward(cotangent)

    found, wanted = (
        jax.jit(both, static_argnums=0)(pool) for pool in (max_pool_by_blocks, max_pool)
    )
    for ours, plain in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(np.float32(ours), np.float32(plain))
    if len(windows) == 1:  # As a sentence's words are.
        found = both(lambda x, _: max_of_all(x)[:, None])
        np.testing.assert_array_equal(*(np.float32(jnp.hstack(each)) for each in (found, wanted)))


@pytest.mark.parametrize(
    ("setting", "platform", "name", "capability", "wanted"),
    [
        ("auto", "cpu", "cpu", None, "cpu"),
        ("auto", "gpu", "NVIDIA H100 80GB HBM3", "9.0", "gpu"),
        ("auto", "gpu", "Tesla V100-SXM2-16GB", "7.0", "plain"),
        ("auto", "gpu", "AMD Instinct MI300X", "gfx942", "plain"),
        ("auto", "tpu", "TPU v5 lite", None, "plain"),
        ("plain", "gpu", "NVIDIA H100 80GB HBM3", "9.0", "plain"),
        ("plain", "cpu", "cpu", None, "plain"),
    ],
)
def test_the_kernels_follow_the_target_device(setting, platform, name, capability, wanted):
    device = types.SimpleNamespace(
        platform=platform, device_kind=name, compute_capability=capability
    )
    assert kernels.choose(setting, [device]) == wanted


def test_the_cpus_gru_skips_padding_and_equals_the_plain_one(monkeypatch):
    """Three blocks, of which the last is short and all padding. One sentence has a hole."""
    monkeypatch.setattr(gru, "BLOCK", 3)
    rng = np.random.default_rng(0)
    mask = np.arange(6) < np.array([2, 0, 5, 1, 0, 4, 3, 0])[:, None]
    mask[2, 1] = False
    words, cotangent = (rng.normal(size=x).astype(np.float32) for x in ((8, 6, 5), (8, 8)))
    params = random_params(gru.BidirectionalGru(4), words, mask)

    @functools.partial(jax.jit, static_argnums=0)
    def both(form, words):
        layer = gru.BidirectionalGru(4, form)
        last, backward = jax.vjp(lambda p, x: layer.apply({"params": p}, x, mask), params, words)
        return last, backward(cotangent)

    wanted = both(Kernels.PLAIN, words)
    jax.tree.map(assert_close, both(Kernels.CPU, words), wanted)
    # What lies past a block's longest sentence is never read, so not even a NaN there matters.
    words[2, 5], words[0, 2:], words[1, 2:] = np.nan, np.nan, np.nan
    jax.tree.map(assert_close, both(Kernels.CPU, words), wanted)


@pytest.mark.parametrize("kind", Kernels)
def test_layers_give_their_results_in_the_compute_precision(kind):
    """A scan over them needs that."""
    sizes = layers.Sizes(8, 2, 16, 0.0, "bfloat16", kernels=kind)
    x, key = jnp.ones((1, 3, 8), jnp.bfloat16), jax.random.key(0)
    for layer, rest in ((sizes.dense("d"), ()), (layers.TransformerBlock(sizes), [None] * 3)):
        result, _ = jax.eval_shape(layer.init_with_output, key, x, *rest)
        assert jax.tree.leaves(result)[0].dtype == jnp.bfloat16
