"""Several steps in one call."""

import dataclasses
import json
import re
import threading

import flax.linen as nn
import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from common.batching.feed import PREFETCH, Feed, look_up
from common.config import flatten
from common.data.load import load_dataset
from common.errors import Interrupted, TrainingError
from common.nn.layers import ClipProjection
from common.runs import evaluation, experiment, workdir
from common.runtime import compiling, devices
from common.training import loop, sentences, stack
from common.training.checkpoints import Checkpoints
from common.training.run import Hooks, WholeEpochs
from cotel_jax import paper
from tests import tiny
from tests.runs.outputs import assert_close_runs, figures

pytestmark = pytest.mark.slow

cotel_only = pytest.mark.parametrize("method", ["cotel"], indirect=True)


@pytest.fixture
def counts(monkeypatch):
    """The steps of each call, which no clock cuts short once the first three are over."""
    seen, start = [], stack.Stack.start
    monkeypatch.setattr(stack, "CPU_CALL_SECONDS", np.inf)
    monkeypatch.setattr(
        stack.Stack, "start", lambda self, call: seen.extend(call.counts) or start(self, call)
    )
    return seen


@cotel_only
def test_the_steps_in_a_call_change_no_figure(train, tmp_path, counts):
    settings = {"train__epochs": 3, "train__log_steps": 2}
    single = figures(train(tmp_path / "1", train__steps_per_call=1, **settings))
    assert set(counts) == {1}
    for most in (2, 64):
        assert (
            figures(train(tmp_path / str(most), train__steps_per_call=most, **settings)) == single
        )
        assert max(counts) == min(most, 3)


@cotel_only
def test_an_epoch_as_a_list_of_batches_trains_alike(train, tmp_path, counts, monkeypatch):
    whole = figures(train(tmp_path / "whole"))
    monkeypatch.setattr(sentences, "WholeEpochs", lambda draw: WholeEpochs(draw).__call__)
    counts.clear()
    assert figures(train(tmp_path / "list")) == whole and max(counts) == 3


@pytest.mark.parametrize(
    ("method", "recipe"), [("cotel", "paper"), ("ccl", "best")], indirect=["method"]
)
def test_an_accelerators_call_equals_a_cpus(train, tmp_path, counts, request, recipe):
    """An epoch of three steps takes two calls of two, so that one step is idle."""
    settings = {"recipe": recipe, "train__checkpoint_epochs": 0, "train__epochs": 3}
    usual = train(tmp_path / "cpu", **settings)
    request.getfixturevalue("like_an_accelerator")
    counts.clear()
    assert_close_runs(train(train__steps_per_call=2, **settings), usual)
    assert counts == [2, 1] * 3
    ours, theirs = (json.loads((x / "results.json").read_text()) for x in (tmp_path / "run", usual))
    assert ours["val"] == pytest.approx(theirs["val"], abs=1e-3)


@pytest.mark.parametrize("accelerator", [False, True])
def test_a_bad_loss_inside_a_call_names_its_step(data, tmp_path, counts, request, accelerator):
    """A NaN in the features of a video that only the second batch of the third epoch reads."""
    changes = {"train__epochs": 4, "train__checkpoint_epochs": 0}
    if accelerator:
        request.getfixturevalue("like_an_accelerator")
        changes["train__steps_per_call"] = 2
    config = tiny.config("cotel", data, **changes)
    with experiment.started(tiny.METHODS["cotel"], config, tmp_path) as run:
        task, video = paper.make_task(config, run.feed), run.dataset.splits["test"].video[0]
        clips = np.array(run.dataset.clips)
        clips[video] = np.nan
        run.feed.tables = run.feed.tables._replace(clips=run.feed.layout.replicate(clips))

        def batches(epoch, labels):
            drawn = task.batches(epoch, labels)
            if epoch == 2:
                drawn[1]["points"]["video"][:] = video
            return drawn

        with pytest.raises(TrainingError, match="kl is not finite at step 8. The best weights"):
            loop.fit(dataclasses.replace(task, batches=batches), run)
    assert sum(counts) > 8
    kept = Checkpoints(tmp_path / "checkpoints").restore()
    assert kept.progress.step == 3 * kept.progress.best_epoch == kept.latest["step"]
    assert all(np.isfinite(x).all() for x in flatten(kept.latest["params"]).values())


def test_by_default_only_time_and_the_end_save(method, data, tmp_path, monkeypatch):
    saved, save = [], Checkpoints.save
    monkeypatch.setattr(
        Checkpoints, "save", lambda self, x: saved.append(x.progress.step) or save(self, x)
    )
    default = tiny.METHODS[method].default_config().train.checkpoint_epochs
    config = tiny.config(method, data, train__epochs=4, train__checkpoint_epochs=default)
    experiment.train_and_evaluate(tiny.METHODS[method], config, tmp_path)
    assert saved == [12] * len(workdir.stage_folders(tmp_path))


@tiny.either
def test_a_hook_stops_a_run_within_an_epoch(train, finished):
    with pytest.raises(Interrupted, match="saved at step 1 of 6"):
        train(hooks=Hooks(should_stop=lambda: True))
    assert figures(train()) == figures(finished)


@tiny.either
def test_a_run_that_its_hook_ends_keeps_its_weights(method, train, tmp_path):
    def stop_early(stage, epoch, score):
        raise KeyError

    with pytest.raises(KeyError):
        train(hooks=Hooks(on_validation=stop_early), train__checkpoint_epochs=0)
    assert evaluation.evaluate(tiny.METHODS[method], tmp_path / "run")["val"]["count"] == 9


@tiny.either
def test_a_run_names_its_devices_first_and_reports_its_speed(train, messages):
    folder = train(train__epochs=3)
    assert messages.messages[0] == "Platform: cpu. Devices: 1 (cpu). Precision: float32."
    assert float(re.search(r"ran at (\S+) examples a second", messages.text)[1]) > 0
    board = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [x.step for x in board.Scalars("train/examples_per_second")][:3] == [3, 6, 9]


@pytest.mark.parametrize(("epoch", "most", "length"), [(173, 64, 58), (64, 64, 64), (9, 1, 1)])
def test_an_epoch_divides_evenly_into_calls(data, epoch, most, length):
    config = tiny.config("cotel", data, train__steps_per_call=most)
    feed = Feed(load_dataset(config.data), devices.make_layout("jit"))
    batch = paper.make_task(config, feed).batches(0, {})[0]
    assert stack.call_length(config, epoch, feed, batch) == length


@cotel_only
def test_features_on_the_host_are_read_ahead_by_other_threads(
    train, finished, messages, monkeypatch
):
    readers, ahead, put, start = [], [], Feed.put_steps, stack.Stack.start
    plan = stack.Stack._batches_of_calls

    def planned(*arguments):
        for batches in plan(*arguments):
            ahead.append("planned")
            yield batches

    def noting_thread(self, batches, *rest):
        readers.append(threading.current_thread())
        return put(self, batches, *rest)

    monkeypatch.setattr(compiling, "can_go_ahead", lambda: False)
    monkeypatch.setattr(Feed, "put_steps", noting_thread)
    monkeypatch.setattr(stack.Stack, "_batches_of_calls", planned)
    monkeypatch.setattr(stack.Stack, "start", lambda *x: ahead.append("started") or start(*x))
    assert_close_runs(train(train__features="host"), finished)
    assert ahead.index("started") == PREFETCH + 1 and ahead.count("started") == 6
    assert readers and threading.main_thread() not in readers
    assert "read ahead of each step, as train.features is host" in messages.text
    assert not [x for x in threading.enumerate() if x.name.startswith("features")]


def test_an_accelerator_keeps_features_in_the_precision_that_the_model_reads(data, request):
    config = tiny.config("cotel", data, train__dtype="bfloat16")
    feed = Feed(load_dataset(config.data), devices.make_layout("jit"))
    model = paper.make_task(config, feed).objective.model
    assert feed.for_model(model) is feed
    request.getfixturevalue("like_an_accelerator")
    feed = Feed(feed.dataset, devices.make_layout("jit"))
    narrow = feed.for_model(model)
    assert narrow is feed.for_model(model) and narrow.tables.clips.dtype == "bfloat16"
    assert feed.for_model(model.clone(clip_encoder=nn.Dense(8))) is feed

    rows = {"load": np.arange(3), "tokens": np.ones((3, 2), np.int32)}
    project = jax.jit(lambda x: ClipProjection(model.sizes).init_with_output(jax.random.key(0), x))
    whole, rounded = (look_up(each.tables, rows) for each in (feed, narrow))
    assert rounded.clips.dtype == np.float32 and (whole.clips != rounded.clips).any()
    np.testing.assert_array_equal(project(whole)[0], project(rounded)[0])


def test_a_run_says_when_its_features_do_not_fit(data, monkeypatch):
    monkeypatch.setattr("common.batching.feed.CPU_BYTES", 1000)
    feed = Feed(load_dataset(tiny.config("cotel", data).data), devices.make_layout("jit"))
    assert "read ahead of each step, as the device keeps 1e-06 GB" in feed.describe()
