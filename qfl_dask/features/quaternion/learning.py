"""Learning the paper's codebook without labels: patches, then a basis, then words."""

import dask.array as da

from qfl_dask.errors import require_integer
from qfl_dask.features.quaternion.kmeans import learn_words
from qfl_dask.features.quaternion.parameters import Parameters
from qfl_dask.features.quaternion.sampling import PatchSample, sample_patches
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.jobs.reductions import moments
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels.patch_basis import PatchBasis, Projection, quaternion_pca, real_pca, z_scored


def learn_projection(
    patches: da.Array, bands: int, settings: Parameters
) -> tuple[PatchBasis, Projection]:
    """The principal axes of patches, and the whitening or reduction that words are found in."""
    sums = [moments(patches[: settings.n_basis_patches]), moments(patches)]
    of_basis_sample, of_all = compute_tasks([x.ref(0) for x in sums], sums, "Covariance")
    moment = of_basis_sample.second_moment
    basis = quaternion_pca(moment, bands) if settings.basis == "qpca" else real_pca(moment)
    if settings.n_components is None:
        matrix = basis.whitening(settings.epsilon)
    else:
        require_integer("n_components", settings.n_components, 1, len(basis.eigenvalues))
        matrix = basis.reduction(settings.n_components)
    parts = {"real": 1, "component": basis.parts, "none": len(matrix)}
    # Whitening leaves the scalar parts nearly empty, and a scale of their own would inflate noise.
    parts["auto"] = basis.parts if settings.n_components is None else 1
    return basis, z_scored(matrix, of_all, parts[settings.z_score])


@one_blas_thread
def codebook_from_sample(
    sample: PatchSample, settings: Parameters, band_names: list[str] | None, device: str
) -> WordCodebook:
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


def learn_word_codebook(images: ImageCollection, settings: Parameters, device: str) -> WordCodebook:
    return codebook_from_sample(
        sample_patches(images, settings), settings, images.band_names, device
    )
