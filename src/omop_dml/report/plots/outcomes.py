"""The outcomes behind an estimate. These give it away, so they are withheld with it."""

from omop_dml.report import charts
from omop_dml.report.evidence import Source
from omop_dml.report.plots.canvas import Plot
from omop_dml.report.plots.drawing import draw
from omop_dml.results.tables import Results


def plot_incidence(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    unblind: bool = False,
    min_count: int = 0,
) -> Plot:
    """Each arm's cumulative incidence among those whom the method compares, and who is at risk."""
    task = Source.of(results, unblind, min_count).task(target, outcome, comparator, analysis)
    return draw(charts.incidence(task, task.estimate(method)))


def plot_residuals(
    results: Results,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    unblind: bool = False,
) -> Plot:
    """What the covariates leave of the outcome against that of the treatment, in bins."""
    task = Source.of(results, unblind).task(target, outcome, comparator, analysis)
    return draw(charts.residuals(task, method and task.estimate(method)))
