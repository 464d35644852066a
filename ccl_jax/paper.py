"""CCL's recipe=paper: the mean teacher, then retraining on its pseudo labels."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool
from ml_collections import ConfigDict

from ccl_jax.config import PAPER
from ccl_jax.cropping import crop_rows
from ccl_jax.decoding import locate
from ccl_jax.labels import Source, Spans, check_data, visible, visible_spans, with_given_spans
from ccl_jax.model import Ccl, make_model
from ccl_jax.objective import SUPERVISED, MeanTeacher, Retraining
from ccl_jax.pseudo_labels import add_pseudo_labels, guess_spans
from ccl_jax.removal import remove_sentences
from common.batching import sampling
from common.batching.feed import Feed, Rows, Steps, split_rows
from common.batching.paragraphs import Paragraphs
from common.data.types import Dataset
from common.nn.weights import Params
from common.scoring.metrics import Metrics
from common.training import loop, prediction, start
from common.training.method import Recipe
from common.training.run import Labels, Run, Task, WholeEpochs


class Stages:
    """The two stages of one run. In each, an epoch is as many paragraphs as train has."""

    def __init__(
        self,
        config: ConfigDict,
        dataset: Dataset,
        devices: Sequence[Any] | None = None,
        model: Ccl | None = None,
    ) -> None:
        self.config, self.dataset = config, dataset
        train = dataset.splits["train"]
        self.model = model or make_model(config, len(dataset.lexicon.words), devices)
        self.paragraphs = Paragraphs.of(train)
        self.known = visible_spans(train.examples, config.data.labelled_share, config.seed)
        self.steps = -(-len(self.paragraphs) // config.train.batch_size)
        # A paragraph with spans for only some sentences is in both.
        self.labelled = self._having(self.known.source == Source.TRUTH)
        self.unlabelled = self._having(self.known.source == Source.NONE)

    def mean_teacher(self, feed: Feed) -> Task:
        config, settings = self.config, self.config.stage1
        size = config.train.batch_size
        mixed = settings.consistency and len(self.unlabelled) > 0

        def batches(epoch: int, _: Labels) -> Steps:
            rng = sampling.stream(config.seed, "stage 1", epoch)
            labelled_size = size - size // 2 if mixed else size
            # With no consistency loss, labelled paragraphs are all that removal could act on.
            removal = settings.removal and (settings.remove_labelled or not settings.consistency)
            parts = {"labelled": self._draw(rng, self.labelled, labelled_size, removal, self.known)}
            if mixed:
                rest = max(size // 2, 1)
                parts["unlabelled"] = self._draw(rng, self.unlabelled, rest, settings.removal)
            return Steps(parts)

        hyper = {name: config.loss[name] for name in ("tau", "labelled", "consistency")}
        # With no decay the teacher is the student.
        hyper["teacher_decay"] = settings.teacher_decay if settings.mean_teacher else 0.0
        validate = self._validation(feed)
        final = not (config.stage2.pseudo_labels and len(self.unlabelled))
        return Task(
            MeanTeacher(self.model),
            hyper,
            self.steps,
            WholeEpochs(batches),
            validate,
            stage=1,
            final=final,
            compile_ahead=prediction.compiling_ahead(locate, config, feed),
        )

    def retraining(self, run: Run, teacher: Params) -> Task:
        config = self.config

        def batches(epoch: int, labels: Labels) -> Steps:
            rng, spans = sampling.stream(config.seed, "stage 2", epoch), Spans(**labels)
            pool = self._having(spans.source >= Source.MID)
            drawn = self._draw(rng, pool, config.train.batch_size, False, spans)
            return Steps({"labelled": drawn})

        def labels() -> Labels:
            examples = self.paragraphs.split.examples
            given = with_given_spans(self.known, examples, config.data.pseudo_labels)
            model = run.stages[1].model if 1 in run.stages else self.model  # The teacher's.
            return add_pseudo_labels(run, teacher, self.unlabelled, given, model)._asdict()

        hyper = {name: config.loss[name] for name in ("truth", "high", "mid")}
        if config.stage2.average:
            hyper["teacher_decay"] = config.stage1.teacher_decay
        return Task(
            Retraining(self.model, config.stage2.average),
            hyper,
            self.steps,
            WholeEpochs(batches),
            self._validation(run.feed),
            stage=2,
            labels=labels,
            compile_ahead=prediction.compiling_ahead(locate, config, run.feed),
        )

    def stand_in_labels(self) -> Labels:
        """They give stage 2's batches their shapes."""
        return self.known._replace(source=np.full_like(self.known.source, Source.MID))._asdict()

    def with_stage2_ahead(self, first: Task, run: Run) -> Task:
        """Stage 1's task, which also starts to compile the pseudo labels and stage 2."""

        def compile_ahead(shapes: Params, model: Ccl) -> None:
            second = run.prepare(self.retraining(run, shapes))
            start.compile_ahead(second, run, self.stand_in_labels())
            first.compile_ahead(shapes, model)
            guess_spans(run, shapes, self.unlabelled, self.known, model)

        return first if first.final else dataclasses.replace(first, compile_ahead=compile_ahead)

    def _validation(self, feed: Feed) -> Callable[[Params], Metrics]:
        return prediction.validation(
            functools.partial(locate, windows_only=True), self.config, feed
        )

    def _having(self, sentences: Bool[np.ndarray, "examples"]) -> Paragraphs:
        return self.paragraphs[self.paragraphs.spread(sentences).any(axis=1)]

    def _draw(
        self,
        rng: np.random.Generator,
        pool: Paragraphs,
        size: int,
        removal: bool,
        spans: Spans | None = None,
    ) -> Rows:
        """An epoch's batches of `size` paragraphs from `pool`."""
        drawn = pool[sampling.cycle(rng, np.arange(len(pool)), self.steps * size)]
        drawn = drawn.at_most(self.config.data.max_sentences, rng)
        rows = {**drawn.rows(), "index": drawn.row, "key": sampling.draw_keys(rng, len(drawn))}
        rows["kept"] = remove_sentences(rng, drawn.present) if removal else drawn.present
        if spans is not None:
            rows.update(span=drawn.spread(spans.fraction), source=drawn.spread(spans.source))
        if most := self.config.data.crop:
            rows = crop_rows(rng, rows, most, self.config.data.num_clips)
        return split_rows(rows, size)


def fit(run: Run) -> list[Params]:
    """With nothing to pseudo-label, stage 1 is the whole run."""
    stages = Stages(run.config, run.dataset, run.feed.layout.devices, run.model)
    task = stages.mean_teacher(run.feed)
    first = loop.fit(stages.with_stage2_ahead(task, run), run)
    if task.final:
        return [first.best]
    second = loop.fit(stages.retraining(run, teacher=first.last), run, after=first)
    return [first.best, second.best]


def windows(config: ConfigDict) -> None:
    """Spans are regressed, so any is possible."""


RECIPE = Recipe(
    title="CCL",
    model=make_model,
    fit=fit,
    locate=locate,
    fields=PAPER,
    windows=windows,
    check_data=check_data,
    reads_paragraphs=True,
    published=True,
    labels=("span",),
    visible=visible,
    terms=SUPERVISED,
    swappable=("contrastive_loss",),
)
