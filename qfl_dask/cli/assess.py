"""`qfl assess`"""

from typing import Annotated

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import DEFAULT_FINDINGS, Findings
from qfl_dask.cli.raster_flags import DEFAULT_LABELS, LabelFlags
from qfl_dask.errors import InputError


def assess(
    map_file: Annotated[str, Parameter(name="MAP", help="A raster of classes.")],
    /,
    *,
    labelling: LabelFlags = DEFAULT_LABELS,
    probability_sample: Annotated[
        bool,
        Parameter(
            help="The labels are points drawn at random, over the map or within its classes. "
            "Adds error-adjusted areas."
        ),
    ] = False,
    findings: Findings = DEFAULT_FINDINGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Score a finished map against labels that did not train it, and measure its classes' areas."""
    if not labelling.labels or len(labelling.labels) > 1:
        raise InputError("Name one file of labels with --labels.")
    options = labelling.options | vars(findings)
    options["probability_sample"] = probability_sample
    with computing.session():
        print(qfl.assess(map_file, labelling.labels[0], **options))
