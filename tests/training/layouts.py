"""Run with four devices: prints how far each layout's first step is from one device's."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

from ccl_jax.paper import Stages
from common.batching.feed import Feed
from common.data.load import load_dataset
from common.runtime import devices
from common.training import start, step
from common.training.run import Run
from cotel_jax.paper import make_task
from tests import tiny


def first_step(config, dataset, layout):
    feed = Feed(dataset, layout)
    run = Run(config, Path(), feed)
    task = (
        make_task(config, feed)
        if config.method == "cotel"
        else Stages(config, dataset).mean_teacher(feed)
    )
    state = layout.replicate(start.initial_state(task, run, {}))
    batch = feed.put(
        task.batches(0, {})[-1], task.max_videos_per_batch
    )  # COTEL's last batch is padded.

    def compute(*arguments):
        return step.differentiate(task.objective, layout, *arguments)[:2]

    hyper = step.put_hyper(task.hyper, layout)
    return jax.device_get(layout.compile(compute)(state, hyper, feed.tables, batch))


def main(method, root, *layouts):
    config = tiny.config(method, root, train__batch_size=16 if method == "cotel" else 4)
    dataset, found = load_dataset(config.data), {}
    terms, gradients = first_step(config, dataset, devices.Sharded(tuple(jax.devices()[:1])))
    for layout in layouts:
        parallel, count = layout.split(":")
        kind = type(devices.make_layout(parallel))
        other_terms, other = first_step(config, dataset, kind(tuple(jax.devices()[: int(count)])))
        ours, theirs = (
            np.concatenate([x.ravel() for x in jax.tree.leaves(g)]) for g in (other, gradients)
        )
        found[layout] = {
            "loss": max(abs(float(other_terms[name] / terms[name]) - 1) for name in terms),
            "gradient": float(np.abs(ours - theirs).max() / np.abs(theirs).max()),
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
