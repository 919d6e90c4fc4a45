"""The commands that run on public data: `qfl demo` and `qfl reproduce`."""

import shutil
import sys
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.choices import ProfileName
from qfl_dask.cli.arguments import Seed
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import (
    DEFAULT_FINDINGS,
    Findings,
    Overwrite,
)
from qfl_dask.errors import AlreadyFinished

Folder: TypeAlias = Annotated[
    Path, Parameter(name=["--output", "-o"], help="The folder to write to.")
]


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
        Literal["tables", "sweeps"] | None,
        Parameter(help="Run only the tables, or only the figures' parameter sweeps."),
    ] = None,
    repeats: Annotated[
        int | None, Parameter(help="Default: the paper's 5 splits, 10 folds or 10 draws.")
    ] = None,
    seed: Seed = 0,
    words: Annotated[
        int | None, Parameter(help="The codebook's size, for ucmerced and stl10. Default: 1,600.")
    ] = None,
    patches: Annotated[
        int | None,
        Parameter(help="The patches that the codebook is learned from. Default: 1,000,000."),
    ] = None,
    profile: Annotated[
        ProfileName, Parameter(help="The morphological filters, for indian-pines and salinas.")
    ] = "reconstruction",
    findings: Findings = DEFAULT_FINDINGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Rerun a paper's tables and figures, with our results beside the published ones.

    qfl reproduce indian-pines --only tables --repeats 1
    """
    with computing.session(on_device=data_set in ("ucmerced", "stl10")):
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


def demo(
    *,
    output: Folder = Path("qfl-demo"),
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Map the Indian Pines scene from a few polygons, and suggest what to label next. Offline."""
    from qfl_dask.demo import FILES

    with computing.session():
        result = qfl.run_demo(output, overwrite=overwrite)
    if not result.plates:  # nothing was run
        raise AlreadyFinished(output)
    print(
        "Indian Pines, from up to three small polygons a class: "
        f"{result['overall_accuracy']['mean']:.1%} of the other ground is right. Copying the "
        f"nearest polygon's class gets {result['position_only']['mean']:.1%}.\n"
    )
    width = len(str(output / max(FILES, key=len)))
    for name, content in FILES.items():
        print(f"{output / name!s:{width}}  {content}")
    program = "qfl" if shutil.which("qfl") else Path(sys.executable).with_name("qfl")
    print(
        f"\nTo go on, label some pixels in next.html, and save its next.csv in {output}. "
        "Then, in that folder:\n"
        f"  {program} pixels train cube.tif --labels polygons.gpkg --labels next.csv -o new.qfl\n"
        f"  {program} predict new.qfl cube.tif --confidence -o new.tif\n"
        f"  {program} assess new.tif --labels truth.gpkg"
    )
