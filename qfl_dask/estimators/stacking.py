"""Joining members into class probabilities, by how they did on regions that they had not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from qfl_dask.estimators.kernel_members import Member, TrainingRows
from qfl_dask.estimators.landmark_data import landmark_data, read_landmarks
from qfl_dask.estimators.priors import log_priors
from qfl_dask.estimators.regions import NEVER_HELD_OUT
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array, landmarks
from qfl_dask.kernels.calibration import fit_temperature, softmax
from qfl_dask.kernels.landmarks import LandmarkModel
from qfl_dask.kernels.panels import centred_panels

_PULL = 3.0  # of the weights towards equal ones, in held-out regions
_LEAST_WEIGHT = 0.08  # of their sum. A member with less is not worth its time
_IMPURE = 0.12  # the share of a class's ground that lies in the surroundings of other ground
_VETO_FROM, _VETO_RANGE = 1.5, 8  # in log odds against a class, by the spectrum alone
_UNTESTED_INVERSE_TEMPERATURE, _UNTESTED_VETO = 5.0, 0.3  # what held-out regions usually give
_MOST_HELD_OUT, _FEW_POLYGONS_GAIN = 4000, 0.5


def _centred_probabilities(logits: Array, axis: int) -> Array:
    """The discriminant's probabilities, on the scale of the other members' scores."""
    return np.asarray(softmax(logits, axis) - 1 / logits.shape[axis])


def _objections(logits: Array, axis: int) -> Array:
    """Below 0 for the classes that the discriminant plainly rules out."""
    against: Array = logits - logits.max(axis=axis, keepdims=True)
    against += _VETO_FROM
    return against.clip(-_VETO_RANGE, 0, out=against)


@dataclass(frozen=True, eq=False)
class Committee:
    """Fitted members, and how their scores add up to logits. The last is the discriminant."""

    centre: Array  # (features,) float64
    members: list[LandmarkModel]
    weights: Array  # (members,) float32
    veto: float  # the weight of the discriminant's objections
    offsets: Array  # (classes,) float32: log priors

    @cached_property
    def _compiled(self) -> list[landmarks.Compiled]:
        return list(map(landmarks.Compiled.of, self.members))

    def member_scores(self, parts: Sequence[Array]) -> list[Array]:
        """Each member's (classes, rows), from the features in parts of (features, rows)."""
        table = centred_panels(parts, self.centre)
        return [landmarks.apply(model, table, parts[0].shape[1])[0] for model in self._compiled]

    def logits(self, parts: Sequence[Array]) -> Array:
        """float32 (classes, rows)."""
        *scores, linear = self.member_scores(parts)
        total = _objections(linear, 0) * np.float32(self.veto) + self.offsets[:, None]
        for own, weight in zip(
            [*scores, _centred_probabilities(linear, 0)], self.weights, strict=True
        ):
            total += np.multiply(own, weight, out=own)
        return np.asarray(total)

    def scores(self, parts: Sequence[Array]) -> Array:
        """The probabilities, as float32 (classes, rows)."""
        return softmax(self.logits(parts), 0)

    def to_data(self) -> ModelData:
        arrays = {"centre": self.centre, "member_weights": self.weights, "offsets": self.offsets}
        data = ModelData({"veto": self.veto}, arrays)
        for number, member in enumerate(self.members):
            data |= landmark_data(member, f"member{number}")
        return data

    @classmethod
    def from_data(cls, data: ModelData, n_features: int, n_classes: int) -> Self:
        weights = data.array("member_weights", np.float32, len(data.arrays["member_weights"]))
        if not len(weights) or not 0 <= (veto := float(data.fields["veto"])) < np.inf:
            raise ValueError("its members have no weights")
        return cls(
            data.array("centre", np.float64, n_features),
            [
                read_landmarks(data, f"member{i}", n_features, n_classes)
                for i in range(len(weights))
            ],
            weights,
            veto,
            data.array("offsets", np.float32, n_classes),
        )


def sparse_solution(normal: Array, moments: Array, least: float) -> Array:
    """Solve normal equations, dropping in turn each weight under `least` of the weights' sum."""
    kept = np.arange(len(moments))
    while True:
        weights = np.zeros(len(moments))
        weights[kept] = np.linalg.solve(normal[np.ix_(kept, kept)], moments[kept])
        if len(kept) == 1:
            return np.where(np.arange(len(moments)) == kept, weights.clip(least), 0)
        if weights[kept].min() > least * weights.clip(0).sum():
            return weights
        kept = np.delete(kept, weights[kept].argmin())


def _least_squares_weights(scores: Array, truth: Array, row_weights: Array, pull: float) -> Array:
    """Weights ≥ 0 for (members, rows, classes), with 0 for those that would be slight."""
    flat = (scores * np.sqrt(row_weights)[:, None]).reshape(len(scores), truth.size)
    usual = np.append(2, np.ones(len(scores) - 1)) / (len(scores) + 1)  # the first sees everything
    normal = flat @ flat.T + pull * np.eye(len(scores))
    moments = flat @ (truth * np.sqrt(row_weights)[:, None]).ravel() + pull * usual
    return sparse_solution(normal, moments, _LEAST_WEIGHT)


def _weigh(
    rows: TrainingRows, members: Sequence[Member], spatial_shares: Array
) -> tuple[Array, float]:
    """The members' weights and the veto's, in logits.

    Polygons are drawn well inside their class, so their surroundings flatter the members that read
    those. Each of their rows is therefore tested a second time, in a random other's surroundings.
    """
    labels, random = rows.labels, np.random.default_rng(0)
    tested = np.flatnonzero(labels.folds != NEVER_HELD_OUT)
    if not len(tested) or not labels.targets.any():
        empty = np.empty((len(members), 0, 1))
        weights = _least_squares_weights(empty, empty[0], np.empty(0), _PULL)
        return _UNTESTED_INVERSE_TEMPERATURE * weights, _UNTESTED_VETO
    tested = np.sort(random.permutation(tested)[:_MOST_HELD_OUT])
    regions, targets = labels.regions[tested], labels.targets[tested]
    counts = labels.weights[tested] / labels.weights[tested].sum()
    counts *= labels.n_samples[np.unique(regions)].sum()

    *kernel_scores, linear = (member.held_out_scores[tested] for member in members)
    own = np.array([*kernel_scores, _centred_probabilities(linear, 1)])
    others = own[:, random.choice(len(tested), len(tested), p=counts / counts.sum())]
    scores = np.concatenate([own, own + spatial_shares[:, None, None] * (others - own)], axis=1)
    in_polygon = labels.is_polygon[regions]
    polygon_share = np.average(in_polygon, weights=counts)
    counts = np.concatenate([counts * (1 - _IMPURE * in_polygon), counts * _IMPURE * in_polygon])
    tested, targets = np.tile(tested, 2), np.tile(targets, 2)

    def inverse_temperature(logits: Array) -> float:
        return fit_temperature(logits / 10, targets, counts)[1] / 10

    # The more classes there are, the more often a held-out polygon is unlike the rest of its own.
    pull = max(_PULL, polygon_share * labels.n_classes)
    weights = _least_squares_weights(scores, rows.truth[tested], counts, pull)
    combined = np.tensordot(weights, scores, 1)
    factor = fit_temperature(combined, targets, counts)[1]
    objections = np.tile(_objections(linear, 1), (2, 1))
    veto = polygon_share * inverse_temperature(objections) if polygon_share else 0
    joint_factor = inverse_temperature(factor * combined + veto * objections)
    # With three polygons a class, each test had only two. The model has all, and can be surer.
    a_class = max(len(labels.region_sizes) / labels.n_classes, 2)
    joint_factor *= 1 + polygon_share * _FEW_POLYGONS_GAIN / (a_class - 1) ** 1.5
    return weights * factor * joint_factor, float(veto * joint_factor)


def stack_members(
    rows: TrainingRows, members: Sequence[Member], spatial_shares: Array
) -> tuple[Committee, Array]:
    """The committee, and each member's weight in it, from 0 to 1.

    `spatial_shares` is how much of each member's view describes the surroundings.
    """
    weights, veto = _weigh(rows, members, spatial_shares)
    kept = np.union1d(np.flatnonzero(weights), [len(members) - 1])
    committee = Committee(
        rows.population.centre,
        [members[i].model for i in kept],
        weights[kept].astype(np.float32),
        veto,
        np.zeros(rows.labels.n_classes, np.float32),
    )
    population, labelled = (
        committee.logits([(table + committee.centre).T])
        for table in (rows.population.rows, rows.table)
    )
    offsets = log_priors(rows.labels, labelled, population)
    return replace(committee, offsets=offsets.astype(np.float32)), weights / weights.sum()
