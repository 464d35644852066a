"""What training on points adds to the cosine, beyond where moments usually are.

python -m benchmarks.beyond_position DIR --workdir=runs/position --config.data.text_features=text

Each untrained matcher is given the two things that a trained one knows with no video: a prior on
position from the sentence's words, and then the prior over windows from val's spans. The first
is the no-video rule's, fitted to the same points as each seed's run. It multiplies the clips'
probabilities, to a power that is chosen on val. A further row goes the other way, and takes from
the trained matcher all that it learned of the picture.
"""

import functools
import itertools
import sys
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from benchmarks.no_video import only_points
from common import api
from common.batching.feed import Feed
from common.data.types import Split, durations
from common.errors import InputError, reported
from common.flags import Parser
from common.matcher import decoding, features
from common.matcher.prior import USUAL, Prior
from common.nn.weights import FIXED, Params
from common.reports import uncertainty
from common.runs import evaluation, results
from common.runtime import devices
from common.scoring import metrics
from common.scoring.baselines import with_swapped_videos
from common.scoring.word_prior import WordPrior
from common.training.objective import Hyper
from cotel_jax.training import METHOD

POWERS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0)
TRAINED, POSITION_ONLY = "trained on points", "trained, with only position and length kept"
UNTRAINED = {
    "the plain cosine": {"matching.whitening": False, "matching.regression": 0.0},
    "centred and whitened": {"matching.regression": 0.0},
    "self-trained": {},
}
IoUs = Float[np.ndarray, "examples"]


def trained(
    config: ConfigDict, folder: Path, dataset: api.Dataset, changes: dict[str, float]
) -> tuple[ConfigDict, Params]:
    hooks = api.Hooks(quiet=True)
    api.train_and_evaluate(METHOD, api.overridden(config, changes), folder, hooks, dataset=dataset)
    opened = evaluation.open_run(METHOD, folder, {})
    return opened.config, opened.weights[-1]


def position_only(weights: Params) -> Params:
    """What is left of training is where, and how long, the words say that a moment is."""
    dropped = ("gate", "taps", "word_weight", "appearance_weight")

    def kept(path: tuple, array: np.ndarray) -> np.ndarray:
        return np.zeros_like(array) if any(step.key in dropped for step in path) else array

    return jax.tree.map_with_path(kept, weights)


@jax.jit
def decode(
    saliency: Float[Array, "examples clips"],
    change: Float[Array, "examples clips+1"],
    duration: Float[Array, "examples"],
    prior: Prior,
    hyper: Hyper,
) -> api.Located:
    """The matcher's own decoding, from any probabilities of the clips."""
    saliency = (saliency / saliency.sum(axis=1, keepdims=True))[:, None]
    log_prior = prior.log_probs(duration[:, None], saliency.shape[-1])
    log_probs = decoding.window_evidence(saliency, change, hyper) + hyper["prior"] * log_prior
    located = decoding.choose(jax.nn.softmax(log_probs), saliency, hyper)
    return jax.tree.map(lambda x: x[:, 0], located)


def ious(located: api.Located, split: Split) -> IoUs:
    seconds = results.in_seconds(jax.device_get(located), split.examples)
    return 100 * metrics.best_ious(seconds[:, :1], split.examples)[:, 0]


def compare(config: ConfigDict, workdir: Path, seeds: int) -> None:
    dataset = api.load_dataset(config.data)
    feed = Feed(dataset, devices.make_layout("jit"))
    val, test = dataset.splits["val"], dataset.splits.get("test")
    if not test or not (swapped := with_swapped_videos(test)):
        raise InputError("this needs a test split of two videos or more")
    if dataset.long_videos or not all(e.windows for e in (*val.examples, *test.examples)):
        raise InputError("this needs short videos, and a span for each sentence of val and test")
    splits = {"val": val, "test": test, "wrong video": swapped}
    saliency = {}
    for title, fields in UNTRAINED.items():
        folder = workdir / title.replace(" ", "_")
        start, weights = trained(config, folder, dataset, {"train.epochs": 0, **fields})
        for name, split in splits.items():
            saliency[title, name] = METHOD.locate(start, weights, split, feed).saliency
    change = jax.jit(lambda clips: features.change_points(features.centred(clips)))
    changes = {n: change(dataset.clips[s.video].astype(np.float32)) for n, s in splits.items()}

    def cosine(title: str, prior: Prior, words: WordPrior, power: float, name: str) -> IoUs:
        split, hyper = splits[name], decoding.decoding_hyper(start)
        tilted = (
            saliency[title, name] * words.density(split.examples, config.data.num_clips) ** power
        )
        return ious(decode(tilted, changes[name], durations(split.examples), prior, hyper), split)

    rows: dict[str, list[dict[str, IoUs]]] = {}
    for seed in range(seeds):
        own, weights = trained(config, workdir / f"seed{seed}", dataset, {"seed": seed})
        words = WordPrior.fit(only_points(dataset.splits["train"].examples, seed), val.examples)
        fitted = Prior(**weights[FIXED]["prior"])
        given = (("", USUAL, [0.0]), (", words", USUAL, POWERS), (", words, spans", fitted, POWERS))
        for title, (more, prior, powers) in itertools.product(UNTRAINED, given):
            score = functools.partial(cosine, title, prior, words)
            best = powers[int(np.argmax([score(power, "val").mean() for power in powers]))]
            print(f"Seed {seed}, {title}{more}: the words' power is {best}", file=sys.stderr)
            rows.setdefault(title + more, []).append({name: score(best, name) for name in splits})
        for label, params in ((POSITION_ONLY, position_only(weights)), (TRAINED, weights)):
            found = {n: ious(METHOD.locate(own, params, s, feed), s) for n, s in splits.items()}
            rows.setdefault(label, []).append(found)
    print_table(rows, test)


def print_table(rows: dict[str, list[dict[str, IoUs]]], test: Split) -> None:
    """Each row has each seed's IoUs. A difference is of their means, sentence by sentence."""

    def mean(label: str, split: str) -> IoUs:
        return np.mean([seed[split] for seed in rows[label]], axis=0)

    def with_interval(differences: IoUs) -> str:
        [(low, high)] = uncertainty.intervals(differences[None], test.video)
        return f"{differences.mean():+.1f} ({low:+.1f} to {high:+.1f})"

    print("| | val | test | test, by seed | wrong video | the right video adds | training adds |")
    print(f"|{' --- |' * 7}")
    for label, seeds in rows.items():
        val, right, wrong = (mean(label, split) for split in ("val", "test", "wrong video"))
        by_seed = ", ".join(f"{seed['test'].mean():.1f}" for seed in seeds)
        gain = "" if label == TRAINED else with_interval(mean(TRAINED, "test") - right)
        print(
            f"| {label} | {val.mean():.1f} | {right.mean():.1f} | {by_seed} | {wrong.mean():.1f} "
            f"| {with_interval(right - wrong)} | {gain} |"
        )


def main() -> None:
    parser = Parser("python -m benchmarks.beyond_position", __doc__, "")
    parser.add_argument("root")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    with reported():
        flags, overrides = parser.parse_with_overrides(sys.argv[1:])
        given = {"data.root": flags.root, "data.shared_space": True, **overrides}
        compare(api.load_config("configs/custom.py", given), flags.workdir, flags.seeds)


if __name__ == "__main__":
    main()
