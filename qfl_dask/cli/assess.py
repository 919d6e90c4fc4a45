"""`qfl assess`"""

from typing import Annotated

from cyclopts import Parameter

from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import DEFAULT_FINDINGS, Findings
from qfl_dask.cli.raster_flags import DEFAULT_LABELS, LabelFlags, Reading, examples_facts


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
    from qfl_dask.io.outputs.staging import facts_of
    from qfl_dask.reports.assessment import assessment_report

    [(mapped, labels)] = examples = labelling.examples([map_file], Reading())
    from qfl_dask.reports.delivery import deliver

    with computing.session():
        print(
            deliver(
                lambda: assessment_report(mapped, labels, probability_sample),
                lambda: facts_of(**examples_facts(examples, probability_sample)),
                **vars(findings),
            )
        )
