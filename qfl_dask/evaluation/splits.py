"""Which labelled pixels train, and which test. A split never depends on the method."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from scipy.spatial import KDTree

from qfl_dask.errors import InputError, require_choice, require_integer
from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import rank_in_class, stratified_folds
from qfl_dask.pixels.labelled import LabelledPixels, TrainingSet

N_FOLDS = 5

_LEAST_BLOCK, _BLOCKS_A_SIDE, _LEAST_BUFFER = 20, 16, 5


def draw_per_class(targets: Array, per_class: int, random: np.random.Generator) -> Array:
    """A mask of training pixels. A class with no more than `per_class` gives half of its own."""
    sizes = np.bincount(targets)
    quotas = np.where(sizes > per_class, per_class, -(-sizes // 2))
    return np.asarray(rank_in_class(targets, random) < quotas[targets])


def _are_clustered(pixels: LabelledPixels) -> bool:
    """Whether the labels are points, most of which touch another of their class or repeat it."""
    return bool(pixels.shapes.all() and np.median(np.bincount(pixels.regions)[pixels.regions]) > 1)


@dataclass(frozen=True)
class Protocol:
    """How to hold out labelled pixels. `settled` chooses, from the labels, whatever is None."""

    split: Literal["random", "spatial", "scenes"] | None = None
    per_class: int | None = None
    repeats: int | None = None
    block_size: int | None = None  # in the end, None if whole polygons or clusters are held out
    buffer: int | None = None

    def __post_init__(self) -> None:
        require_choice("split", self.split or "random", ("random", "spatial", "scenes"))
        limits = {"per_class": (1, 10**9), "repeats": (1, 1000), "block_size": (1, 1 << 21)}
        for name, (lowest, highest) in (limits | {"buffer": (0, 1 << 21)}).items():
            if getattr(self, name) is not None:
                require_integer(name, getattr(self, name), lowest, highest)

    def settled(self, training: TrainingSet) -> Self:
        """The protocol with every choice made that was left to the labels."""
        is_sized = self.block_size is not None or self.buffer is not None
        if self.split in ("random", "scenes") and is_sized:
            raise InputError("`block_size` and `buffer` are for `split='spatial'`.")
        is_default = not (self.split or self.per_class or is_sized)
        has_regions = training.has_polygons or (is_default and _are_clustered(training.pixels))
        split = self.split or ("spatial" if has_regions or is_sized else "random")
        repeats = self.repeats or (1 if not self.per_class else 10 if split == "random" else 2)
        if split == "scenes" and not np.ptp(training.pixels.raster):
            raise InputError("`split='scenes'` needs labels in several scenes, or several seasons.")
        if split != "spatial":
            return replace(self, split=split, repeats=repeats)
        size = self.block_size
        if size is None and not has_regions:
            y, x, owners = training.pixels.y, training.pixels.x, training.pixels.raster
            each = (owners == number for number in np.unique(owners))
            area = sum((np.ptp(y[own]) + 1) * (np.ptp(x[own]) + 1) for own in each)
            size = max(_LEAST_BLOCK, round(area**0.5 / _BLOCKS_A_SIDE))
        buffer = max(_LEAST_BUFFER, (size or 0) // 4) if self.buffer is None else self.buffer
        return replace(self, split=split, repeats=repeats, block_size=size, buffer=buffer)

    def _held_out(
        self, labelled: LabelledPixels, targets: Array, random: np.random.Generator
    ) -> list[Array]:
        if self.split == "scenes":
            return [labelled.raster == number for number in np.unique(labelled.raster)]
        if self.block_size is None:  # a class's only polygon is never held out
            units = labelled.regions
            classes = targets[np.unique(units, return_index=True)[1]]
            masks = stratified_folds(classes, N_FOLDS, random, np.bincount(units))
            return [mask[units] for mask in masks]
        cells = (labelled.positions + random.integers(self.block_size, size=2)) // self.block_size
        distinct, units = np.unique(cells, axis=0, return_inverse=True)
        folds = (random.permutation(len(distinct)) % N_FOLDS)[units]
        return [folds == fold for fold in np.unique(folds)]

    def splits(
        self, labelled: LabelledPixels, targets: Array, random: np.random.Generator
    ) -> Iterator[tuple[Array, Array]]:
        """Masks of training and test pixels. A class with none to train on is not tested."""
        if self.split == "random" and self.per_class:
            yield (training := draw_per_class(targets, self.per_class, random)), ~training
        elif self.split == "random":
            yield from ((~fold, fold) for fold in stratified_folds(targets, N_FOLDS, random))
        else:
            positions = labelled.positions
            for held_out in self._held_out(labelled, targets, random):
                rows = np.flatnonzero(~held_out)
                if self.split == "spatial":
                    limit, tree = (self.buffer or 0) + 0.5, KDTree(positions[held_out])
                    distances, _ = tree.query(positions, p=np.inf, distance_upper_bound=limit)
                    rows = np.flatnonzero(np.isinf(distances))
                training = np.zeros(len(targets), bool)
                training[rows] = rank_in_class(targets[rows], random) < (
                    self.per_class or len(rows)
                )
                known = np.unique(targets[training])
                tested = held_out & np.isin(targets, known)
                if len(known) > min(targets.max(), 1) and tested.any():  # amounts are of one class
                    yield training, tested

    def to_json(self, training: TrainingSet) -> dict[str, Any]:
        """The settled choices, and under "protocol" words for them."""
        parts = [f"{self.per_class} a class"] if self.per_class else []
        if self.split == "scenes":
            parts.append("each scene or season held out in turn")
        if self.split == "spatial":
            size = self.block_size
            regions = "whole polygons" if training.has_polygons else "whole clusters of points"
            units = f"blocks of {size}×{size} pixels" if size else regions
            parts.append(f"{N_FOLDS} folds of {units}, with a buffer of {self.buffer} pixels")
        return vars(self) | {"protocol": ", ".join(parts) or f"{N_FOLDS}-fold cross-validation"}
