"""Learning the paper's codebook without labels: patches, then a basis, then words."""

import dask.array as da
import numpy as np

from qfl_dask.errors import require_integer
from qfl_dask.features.quaternion.parameters import Parameters
from qfl_dask.features.quaternion.sampling import PatchSample
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.jobs.progress import progress_bar, reporting_to
from qfl_dask.jobs.reductions import for_row_blocks, moments, summed
from qfl_dask.jobs.runner import compute_blocks, compute_tasks
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.encoder import best_words, word_totals
from qfl_dask.kernels.patch_basis import PatchBasis, Projection, quaternion_pca, real_pca, z_scored
from qfl_dask.kernels.shortlist import N_PROBES, FilterBank, SearchHint, make_hint

_PATCHES_FOR_Z_SCORE, _MAX_REVIVALS = 32_768, 20
_FEW_WORDS = 512  # so few start from random patches, as importing dask-ml would take longer
_PATCHES_A_WORD = 64  # that the minibatches see, where full passes follow
_OVERSHOOT = 1.9  # times a word's step to its mean. Under 2, each pass still lowers the inertia


def learn_projection(
    patches: da.Array, bands: int, settings: Parameters
) -> tuple[PatchBasis, Projection]:
    """The principal axes of patches, and the whitening or reduction that words are found in."""
    sums = [moments(patches[: settings.n_basis_patches]), moments(patches[:_PATCHES_FOR_Z_SCORE])]
    for_basis, for_z_score = compute_tasks([x.ref(0) for x in sums], sums, "Covariance")
    moment = for_basis.second_moment
    basis = quaternion_pca(moment, bands) if settings.basis == "qpca" else real_pca(moment)
    if settings.n_components is None:
        matrix = basis.whitening(settings.epsilon)
    else:
        require_integer("n_components", settings.n_components, 1, len(basis.eigenvalues))
        matrix = basis.reduction(settings.n_components)
    parts = {"real": 1, "component": basis.parts, "none": len(matrix)}
    # Whitening leaves the scalar parts nearly empty, and a scale of their own would inflate noise.
    parts["auto"] = basis.parts if settings.n_components is None else 1
    return basis, z_scored(matrix, for_z_score, parts[settings.z_score])


def _minibatch(patches: da.Array, projection: Projection, settings: Parameters) -> Array:
    """float64 words from one pass of dask-ml's minibatch k-means."""
    from dask_ml.wrappers import Incremental  # late, as it takes a second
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


def _first_words(
    patches: da.Array, head: Array, projection: Projection, settings: Parameters
) -> Array:
    """Where the full passes start. `head` is the first of the patches, in memory."""
    if not settings.n_passes:
        return _minibatch(patches, projection, settings)
    if settings.n_words <= _FEW_WORDS:
        return projection(head[: settings.n_words].astype(np.float64))
    return _minibatch(patches[: _PATCHES_A_WORD * settings.n_words], projection, settings)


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


def mean_patches(patches: da.Array, bank: FilterBank, device: str) -> tuple[Array, Array]:
    """One of Lloyd's passes: each word's mean patch, and whether the word is dead, having none."""
    blocks = for_row_blocks(_totals_on_gpu if device == "cuda" else _totals, patches, bank)
    [totals] = compute_blocks(summed(blocks), "Assigning patches")
    counts = totals[:, -1:]
    return totals[:, :-1] / counts.clip(1), counts[:, 0] == 0


def _revived(
    patches: da.Array, words: Array, dead: Array, projection: Projection, hint: SearchHint
) -> Array | None:
    """Move dead words onto the patches worst served; None if every patch is a word already."""
    bank = FilterBank(*projection.filter_bank(words), hint)
    blocks = for_row_blocks(_worst_served, patches, bank, projection, dead.sum())
    candidates = np.unique(np.concatenate(compute_blocks(blocks, "Reviving")), axis=0)
    candidates = candidates[::-1][: dead.sum()]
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

    Lloyd's passes run in parallel, on the encoder's kernel. All but the last are over-relaxed, so
    that half as many are needed. Every word is the nearest to some patch, unless there are fewer
    distinct patches than words.
    """
    head = patches[:N_PROBES].compute()
    words = _first_words(patches, head, projection, settings)
    hint = make_hint(*projection.filter_bank(words), head)
    with progress_bar("Refining words") as update, reporting_to(None):
        for done in range(settings.n_passes + _MAX_REVIVALS):
            update(min(done, settings.n_passes), settings.n_passes + 1)
            bank = FilterBank(*projection.filter_bank(words), hint)
            means, dead = mean_patches(patches, bank, device)
            refining = done < settings.n_passes
            if refining:
                overshoot = _OVERSHOOT if done + 1 < settings.n_passes else 1
                words = words + overshoot * ~dead[:, None] * (projection(means) - words)
            revived = _revived(patches, words, dead, projection, hint) if dead.any() else None
            if revived is not None:
                words = revived
            elif not refining:
                break
    return words, hint


@one_blas_thread
def codebook_from_sample(
    sample: PatchSample, settings: Parameters, band_names: list[str] | None, device: str
) -> WordCodebook:
    """Learn the basis and the words from normalised patches."""
    basis, projection = learn_projection(sample.patches, sample.bands, settings)
    words, hint = learn_words(sample.patches, projection, settings, device)
    size = len(basis.eigenvalues)
    components = basis.eigenvectors[:, :: basis.parts].T.reshape(size, size, basis.parts)
    return WordCodebook(
        sample.bands,
        band_names,
        sample.value_range,
        settings,
        basis.eigenvalues,
        components,
        projection,
        words,
        hint,
        device=device,
    )
