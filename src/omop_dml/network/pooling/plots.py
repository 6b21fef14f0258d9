"""The sites' estimates and their pool, drawn."""

from omop_dml.network.pooling.report import by_site
from omop_dml.network.pooling.results import PooledResults
from omop_dml.report.evidence import Source
from omop_dml.report.plots.canvas import Plot
from omop_dml.report.plots.drawing import draw


def plot_sites(
    results: PooledResults,
    target: str | None = None,
    outcome: str | None = None,
    method: str | None = None,
    *,
    comparator: str | None = None,
    analysis: str | None = None,
    unblind: bool = False,
) -> Plot:
    """A forest plot of one outcome in one comparison: for each method, the sites and their pool."""
    task = Source.of(results, unblind).task(target, outcome, comparator, analysis)
    return draw(by_site(task, method))
