"""The command that reruns the papers' experiments."""

from typing import Annotated, Literal

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.choices import ProfileName
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import DEFAULT_FINDINGS, Findings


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
    words: Annotated[int | None, Parameter(help="For images. Default: the paper's 1,600.")] = None,
    patches: Annotated[int | None, Parameter(help="For images. Default: 1,000,000.")] = None,
    profile: Annotated[ProfileName, Parameter(help="For cubes: its filters.")] = "reconstruction",
    findings: Findings = DEFAULT_FINDINGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Rerun a paper's tables and figures, with our results beside the published ones."""
    with computing.session():
        result = qfl.reproduce_paper(
            data_set,
            folder,
            only=only,
            repeats=repeats,
            random_state=seed,
            n_words=words,
            n_patches=patches,
            profile=profile,
            device=computing.device,
            **vars(findings),
        )
    print(result)
