"""`qfl reproduce`"""

from functools import partial
from typing import Annotated, Literal

from cyclopts import Parameter

from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import DEFAULT_FINDINGS, Findings
from qfl_dask.errors import InputError, require_integer
from qfl_dask.features.quaternion.settings import Settings
from qfl_dask.pixels.settings import ProfileName


def reproduce(
    data_set: Annotated[
        Literal["ucmerced", "stl10", "indian-pines", "salinas"], Parameter(help="The experiment.")
    ],
    folder: Annotated[
        str | None, Parameter(help="The data set as distributed. Indian Pines needs none.")
    ] = None,
    /,
    *,
    only: Annotated[
        Literal["tables", "sweeps"] | None, Parameter(help="Leave out the other.")
    ] = None,
    repeats: Annotated[
        int | None, Parameter(help="Default: the paper's 5 splits, 10 folds or 10 draws.")
    ] = None,
    seed: Annotated[int, Parameter(help="The seed of every random choice.")] = 0,
    words: Annotated[int, Parameter(help="For images: the codebook's size.")] = Settings.n_words,
    patches: Annotated[int, Parameter(help="For images: its sample.")] = Settings.n_patches,
    profile: Annotated[ProfileName, Parameter(help="For cubes: its filters.")] = "reconstruction",
    findings: Findings = DEFAULT_FINDINGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Rerun a paper's tables and figures, with our results beside the published ones."""
    from qfl_dask.io.outputs.staging import facts_of
    from qfl_dask.locations import existing, stamp
    from qfl_dask.reproduce import pixels, scenes

    if repeats is not None:
        require_integer("--repeats", repeats, 1, 1000)
    if folder is None and data_set != "indian-pines":
        raise InputError(f"Name the folder that holds {data_set}.")
    parts = [only] if only else ["tables", "sweeps"]
    if folder and data_set in scenes.TITLES:
        if profile != "reconstruction":
            raise InputError(f"--profile is for cubes, and {data_set} is images.")
        settings = Settings(words, n_patches=patches, random_state=seed)
        run = partial(
            scenes.reproduce_scenes, data_set, folder, settings, repeats, parts, computing.encoder
        )
    elif (words, patches) != (Settings.n_words, Settings.n_patches):
        raise InputError(f"--words and --patches are for images, and {data_set} is a cube.")
    else:
        files = pixels.find_files(data_set, folder)
        run = partial(pixels.reproduce_pixels, data_set, files, profile, seed, repeats, parts)
    from qfl_dask.reports.delivery import deliver

    with computing.session():
        print(
            deliver(
                run,
                lambda: facts_of(input=folder and stamp(existing(folder)), setting=run.args),
                **vars(findings),
            )
        )
