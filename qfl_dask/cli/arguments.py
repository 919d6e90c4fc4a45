"""The arguments and the groups of flags that several commands have."""

from typing import Annotated, TypeAlias

from cyclopts import Group, Parameter

# The panels of --help, in the order in which they are shown.
LABELS = Group("Labels", sort_key=1)
OUTPUT = Group("Output", sort_key=2)
RESULTS = Group("Results", sort_key=3)
READING = Group("Reading rasters", sort_key=4)
METHOD = Group("Method", sort_key=5)
PAPER = Group("The paper's method", sort_key=6)
COMPUTING = Group("Computing", sort_key=7)

Model: TypeAlias = Annotated[
    str, Parameter(help="A model that `qfl pixels train` or `qfl scenes train` wrote.")
]
Features: TypeAlias = Annotated[
    str, Parameter(help="A store that `qfl scenes encode` wrote, or a zarr store of embeddings.")
]
Seed: TypeAlias = Annotated[int, Parameter(name="--seed", help="The seed of every random choice.")]
Trusted: TypeAlias = Annotated[
    str,
    Parameter(
        help="Python classes of your own that the model may load and run, such as mine.Forest.",
        show_default=False,
    ),
]
