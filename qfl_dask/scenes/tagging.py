"""From descriptors to answers: a trained head, and the novelty that says when to withhold one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from qfl_dask.estimators.image_novelty import MOST_LANDMARKS, ImageNovelty
from qfl_dask.estimators.tag_heads import TagHead
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.features.quaternion.compact_embedding import STATISTIC_WEIGHT
from qfl_dask.io.model_store import ModelData
from qfl_dask.io.spilling import row_batches
from qfl_dask.jobs.blocks import Constant
from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import at_most, balanced_sample, rarest_tags
from qfl_dask.scenes.parts import Head, head_from, usual_kernel
from qfl_dask.scenes.targets import OneClass, SeveralTags, Target

_NOVELTY_ROWS = 4 * MOST_LANDMARKS


@dataclass(frozen=True, eq=False)
class Tagger:
    """All that a worker needs to answer for rows of descriptors."""

    head: Head
    novelty: ImageNovelty | None = None  # only the default's embedding has one

    @property
    def target(self) -> Target:
        return (SeveralTags if isinstance(self.head, TagHead) else OneClass)(self.head.classes)

    @property
    def width(self) -> int:
        """The number of columns that `answers` gives."""
        return len(self.head.classes) + bool(self.novelty)

    def answers(self, rows: Array) -> Array:
        """(rows, `width`): the probability of each class, and then any novelty."""
        probabilities = self.head.probabilities(rows)
        if not self.novelty:
            return probabilities
        return np.column_stack([probabilities, self.novelty.measure(rows)])

    def probabilities(self, rows: Array) -> Array:
        return self.head.probabilities(rows)

    def scores(self, rows: Array) -> Array:
        return self.head.scores(rows)

    def to_data(self, encoder: Encoder) -> ModelData:
        data = self.head.to_data(usual_kernel(encoder))
        return data | self.novelty.to_data() if self.novelty else data

    @classmethod
    def from_data(cls, data: ModelData, encoder: Encoder, trusted: Sequence[str]) -> Self:
        head = head_from(data, encoder, trusted)
        if not encoder.n_statistics:
            return cls(head)
        return cls(head, ImageNovelty.from_data(data, encoder.n_features, encoder.n_statistics))

    def as_constant(self) -> Constant:
        of_novelty = self.novelty and self.novelty.to_data().checksum()
        return Constant.of(f"tagger-{self.head.fingerprint}-{of_novelty}", self)


@dataclass(frozen=True)
class Trainer:
    """Trains a `Tagger`. A worker runs it without scikit-learn, unless the head needs that."""

    train_head: Callable[..., Head]  # of a table, its targets, classes and any unlabelled rows
    is_self_training: bool = False  # whether `train_head` takes those rows
    n_statistics: int = 0  # see `Encoder.n_statistics`

    def _novelty(self, table: Any, targets: Array, unlabelled: Array) -> ImageNovelty:
        """Fit the measure of novelty to a bounded sample of the labelled rows."""
        rows = balanced_sample(targets, _NOVELTY_ROWS, np.random.default_rng(0))
        labelled = np.vstack(list(row_batches(table[rows], "Reading")))
        return ImageNovelty.fit(
            labelled, targets[rows], unlabelled, self.n_statistics, STATISTIC_WEIGHT
        )

    def _for_one_kind(self, table: Any, targets: Array, classes: Array, others: Array) -> Tagger:
        """Train on examples of one class. An image is novel only if unlike the `others` too."""
        head = self.train_head(table, targets, classes, others)
        if not self.n_statistics:
            return Tagger(head)
        examples = table[at_most(_NOVELTY_ROWS, np.arange(len(targets)))]
        rows = np.vstack([*row_batches(examples, "Reading"), others])
        return Tagger(head, self._novelty(rows, head.scores(rows).argmax(axis=1), others[:0]))

    def __call__(
        self, table: Any, targets: Array, classes: Array, unlabelled: Array | None = None
    ) -> Tagger:
        """Train on a NumPy or Dask table. Unlabelled rows that are novel teach nothing."""
        unlabelled = np.empty((0, table.shape[1]), "f4") if unlabelled is None else unlabelled
        if len(classes) == 1:
            return self._for_one_kind(table, targets, classes, unlabelled)
        strata = rarest_tags(targets) if targets.ndim == 2 else targets
        novelty = self._novelty(table, strata, unlabelled) if self.n_statistics else None
        if not self.is_self_training:
            return Tagger(self.train_head(table, targets, classes), novelty)
        known = unlabelled[novelty.measure(unlabelled) <= 1] if novelty else unlabelled
        return Tagger(self.train_head(table, targets, classes, known), novelty)
