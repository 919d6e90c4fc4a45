"""The words: one minibatch pass by dask-ml, then parallel Lloyd passes on the encoder's kernel."""

import dask.array as da
import numpy as np

from qfl_dask.features.quaternion.parameters import Parameters
from qfl_dask.jobs.progress import progress_bar, reporting_to
from qfl_dask.jobs.reductions import for_row_blocks, summed
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.kernels import Array
from qfl_dask.kernels.encoder import best_words, word_totals
from qfl_dask.kernels.patch_basis import Projection
from qfl_dask.kernels.shortlist import FilterBank, SearchHint, make_hint

_MAX_REVIVALS = 20


def _minibatch(patches: da.Array, projection: Projection, settings: Parameters) -> Array:
    # Late, because they take seconds to import and only learning needs them.
    from dask_ml.wrappers import Incremental
    from sklearn.cluster import MiniBatchKMeans

    # A batch with fewer rows than words fails, so the remainder joins the last one.
    size = min(max(settings.batch_size, settings.n_words), len(patches))
    n_batches, remainder = divmod(len(patches), size)
    rows = (size,) * (n_batches - 1) + (size + remainder,)
    batches = patches.rechunk((rows, -1)).map_blocks(
        projection, chunks=(rows, len(projection.offset)), meta=np.empty((0, 0), patches.dtype)
    )
    estimator = MiniBatchKMeans(
        settings.n_words,
        init="random",
        n_init=1,
        batch_size=size,
        compute_labels=False,
        random_state=settings.random_state,
    )
    with progress_bar("Minibatch k-means"):
        fitted = Incremental(estimator, shuffle_blocks=False).fit(batches)
    return np.asarray(fitted.cluster_centers_, np.float64)


def _totals(patches: Array, bank: FilterBank) -> Array:
    words, _ = best_words(patches, bank)
    return word_totals(patches, words, len(bank.biases))


def _worst_served(patches: Array, bank: FilterBank, projection: Projection, count: int) -> Array:
    """Distinct patches farthest from their words, projected, after their squared distance."""
    _, scores = best_words(patches, bank)
    projected = projection(patches.astype(np.float64))
    distances = np.sum(projected**2, axis=1) - 2 * scores
    _, distinct = np.unique(distances, return_index=True)
    return np.column_stack([distances, projected])[distinct[-count:]]


def _totals_on_gpu(patches: Array, bank: FilterBank) -> Array:
    from qfl_dask.kernels.cuda import words

    return words.word_totals(patches, words.Bank.of(bank.filters, bank.biases))


class Refinement:
    """Lloyd's passes over the blocks of a patch sample."""

    def __init__(
        self, patches: da.Array, projection: Projection, hint: SearchHint, device: str
    ) -> None:
        self.patches = patches
        self.projection = projection
        self.hint = hint
        self.totals = _totals_on_gpu if device == "cuda" else _totals

    def _bank(self, words: Array) -> FilterBank:
        return FilterBank(*self.projection.filter_bank(words), self.hint)

    def means(self, words: Array) -> tuple[Array, Array]:
        """Each word's mean patch, projected, and whether it had none."""
        blocks = for_row_blocks(self.totals, self.patches, self._bank(words))
        [totals] = compute_blocks(summed(blocks), "Assigning patches")
        counts = totals[:, -1:]
        return self.projection(totals[:, :-1] / counts.clip(1)), counts[:, 0] == 0

    def revived(self, words: Array, dead: Array) -> Array | None:
        """Move dead words onto the patches worst served; None if every patch is a word already."""
        shared = self._bank(words), self.projection, dead.sum()
        parts = compute_blocks(for_row_blocks(_worst_served, self.patches, *shared), "Reviving")
        candidates = np.unique(np.concatenate(parts), axis=0)[::-1][: dead.sum()]
        candidates = candidates[candidates[:, 0] > 1e-4 * np.mean(words**2) * words.shape[1], 1:]
        if not len(candidates):
            return None
        words = words.copy()
        words[np.flatnonzero(dead)[: len(candidates)]] = candidates
        return words


def learn_words(
    patches: da.Array, projection: Projection, settings: Parameters, device: str = "cpu"
) -> tuple[Array, SearchHint]:
    """Cluster normalised, shuffled patches in the space of `projection`.

    Every word is the nearest to some patch, unless there are fewer distinct patches than words.
    """
    words = _minibatch(patches, projection, settings)
    hint = make_hint(*projection.filter_bank(words), patches.blocks[0][:4096].compute())
    refinement = Refinement(patches, projection, hint, device)
    with progress_bar("Refining words") as update, reporting_to(None):
        for done in range(settings.n_passes + _MAX_REVIVALS):
            update(min(done, settings.n_passes), settings.n_passes + 1)
            means, dead = refinement.means(words)
            refining = done < settings.n_passes
            if refining:
                words = np.where(dead[:, None], words, means)
            if dead.any() and (revived := refinement.revived(words, dead)) is not None:
                words = revived
            elif not refining:
                break
    return words, hint
