"""The tables and figures of both papers, from the public data sets."""

from functools import partial
from typing import Any, Literal

from qfl_dask.choices import ProfileName
from qfl_dask.errors import InputError, require_choice, require_integer
from qfl_dask.features.quaternion.extractors import QuaternionFeatures
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.outputs.receipts import facts_of
from qfl_dask.kernels.devices import Device, chosen
from qfl_dask.locations import PathLike, existing, stamp
from qfl_dask.reports.delivery import deliver
from qfl_dask.reports.report import Report
from qfl_dask.reproduce import pixels, scenes

_PARTS = ("tables", "sweeps")
_FOLDERS = {
    "ucmerced": "the 21 class folders of UC Merced",
    "stl10": "the binary files of STL-10, such as train_X.bin",
    "salinas": "Salinas.mat and Salinas_gt.mat",
}


@guards_inputs("json_file", "report")
def reproduce_paper(
    data_set: Literal["ucmerced", "stl10", "indian-pines", "salinas"],
    folder: "PathLike | None" = None,
    *,
    only: Literal["tables", "sweeps"] | None = None,
    repeats: int | None = None,
    random_state: int = 0,
    n_words: int | None = None,
    n_patches: int | None = None,
    profile: ProfileName = "reconstruction",
    device: Device = "auto",
    json_file: "PathLike | None" = None,
    report: "PathLike | None" = None,
    overwrite: bool = False,
) -> Report:
    """Rerun a paper's experiment, and report its results beside the published ones.

    Parameters
    ----------
    folder : the data set as it is distributed. Indian Pines needs none.
    only : run the tables or the sweeps alone.
    repeats : by default the paper's 5 splits, 10 folds or 10 draws.
    n_words, n_patches, device : for images, as in `QuaternionFeatures`.
    profile : for cubes, the filters of the morphological profile.
    json_file, report : also write the results as JSON, or as an HTML page. If these files are
        there from the same inputs, nothing is run, unless `overwrite` is set.
    """
    require_choice("data_set", data_set, [*scenes.TITLES, *pixels.TITLES])
    if only is not None:
        require_choice("only", only, _PARTS)
    if repeats is not None:
        require_integer("repeats", repeats, 1, 1000)
    if folder is None and data_set != "indian-pines":
        raise InputError(f"Name the folder with {_FOLDERS[data_set]}. qfl downloads nothing.")
    source, parts = None if folder is None else str(folder), [only] if only else list(_PARTS)
    sizes: dict[str, Any] = {"n_words": n_words, "n_patches": n_patches}
    sizes = {name: size for name, size in sizes.items() if size is not None}
    if source and data_set in scenes.TITLES:
        if profile != "reconstruction":
            raise InputError(f"`profile` is for cubes, and {data_set} is images.")
        features = QuaternionFeatures(random_state=random_state, **sizes)
        run = partial(
            scenes.reproduce_scenes, data_set, source, features, repeats, parts, chosen(device)
        )
    elif sizes:
        raise InputError(f"`n_words` and `n_patches` are for images, and {data_set} is a cube.")
    else:
        files = pixels.find_files(data_set, source)
        run = partial(
            pixels.reproduce_pixels, data_set, files, profile, random_state, repeats, parts
        )

    def facts() -> dict[str, int]:
        return facts_of(input=source and stamp(existing(source)), setting=run.args)

    return deliver(run, facts, json_file, report, overwrite)
