"""The demo's synthetic videos and sentences.

A video is a run of events, each an action on an object, with idle gaps between them. A clip's
feature is its action's vector plus its object's vector plus noise. Events come in a random order at
random times, and share actions and objects within a video, so a moment is found only by matching
both words of the sentence to the video.
"""

import itertools

import numpy as np
from jaxtyping import Float

from common.data.types import Example

ACTIONS = ("opens", "closes", "washes", "lifts", "drops", "paints")
OBJECTS = ("door", "box", "jar", "window", "laptop", "drawer")
SUBJECTS = ("a person", "someone", "the cook")
VIDEOS = {"train": 240, "val": 40, "test": 60}
FEATURE_DIM = 32
NOISE = 0.7


def generate(
    seed: int = 0,
) -> tuple[dict[str, list[Example]], dict[str, Float[np.ndarray, "clips dim"]]]:
    """The examples of each split, and each video's features at one clip a second."""
    rng = np.random.default_rng(seed)
    look = {word: rng.normal(size=FEATURE_DIM) for word in ACTIONS + OBJECTS}
    splits: dict[str, list[Example]] = {name: [] for name in VIDEOS}
    features = {}
    qids = itertools.count()
    for name, count in VIDEOS.items():
        for number in range(count):
            vid, duration = f"{name}_{number}", int(rng.integers(48, 80))
            clips = NOISE * rng.normal(size=(duration, FEATURE_DIM))
            for action, thing, start, end in _events(rng, duration):
                clips[start:end] += look[action] + look[thing]
                query = f"{rng.choice(SUBJECTS)} {action} the {thing}"
                window, point = (float(start), float(end)), round(rng.uniform(start, end), 2)
                splits[name].append(
                    Example(next(qids), vid, query, float(duration), (window,), point)
                )
            features[vid] = clips.astype(np.float32)
    return splits, features


def _events(rng: np.random.Generator, duration: int) -> list[tuple[str, str, int, int]]:
    """Three or four distinct events in time order, made of two actions and two objects."""
    pairs = list(
        itertools.product(rng.choice(ACTIONS, 2, replace=False), rng.choice(OBJECTS, 2, False))
    )
    count = int(rng.integers(3, 5))
    lengths = (duration * rng.uniform(0.09, 0.2, count)).astype(int)
    gaps = (rng.dirichlet(np.full(count + 1, 0.5)) * (duration - lengths.sum())).astype(int)
    ends = np.cumsum(gaps[:-1] + lengths)
    return [
        (pairs[pair][0], pairs[pair][1], int(end - length), int(end))
        for pair, length, end in zip(rng.permutation(4)[:count], lengths, ends, strict=True)
    ]
