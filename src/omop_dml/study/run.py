"""The main job."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import pandas as pd

from omop_dml import __version__
from omop_dml.backends.base import Cdm
from omop_dml.extract.blocks import Block
from omop_dml.extract.concepts import with_descendants
from omop_dml.extract.history import History
from omop_dml.queries import vocabulary
from omop_dml.queries.groups import groups
from omop_dml.results.diagnostics import diagnose
from omop_dml.results.tables import Results, table
from omop_dml.spec.feature_extraction import Form
from omop_dml.spec.study import Study
from omop_dml.stats.estimands import Estimand
from omop_dml.stats.threads import threads
from omop_dml.study.comparison import Row, estimate_outcomes
from omop_dml.study.selection import Selection

Progress = Callable[[str, int, int], None]  # a stage, its steps done, and its steps in all
_OF_RISKS = (Estimand.CONDITIONAL_LOG_OR, Estimand.RISK_DIFFERENCE)


def run_study(
    cdm: Cdm, study: Study, *, n_jobs: int | None = -1, progress: Progress | None = None
) -> Results:
    """Estimate each exposure's effect on each outcome, against the reference. Only reads."""
    report = progress or (lambda stage, done, total: None)
    with threads(n_jobs) as apply:
        report("Cohorts", 0, 1)
        selection = Selection(cdm, study)
        report("Cohorts", 1, 1)
        report("Covariates", 0, 1)
        covariates_without = read_covariates(cdm, selection)
        covariates = covariates_without([])
        [vocabulary_version] = cdm.fetch(vocabulary.version(cdm.layout)).version
        report("Covariates", 1, 1)

        rows: list[Row] = []
        evidence = defaultdict(list)
        total = len(selection.outcomes)
        report("Outcomes", 0, total)
        finished = estimate_outcomes(selection, covariates, covariates_without, apply)
        for done, (found, tables) in enumerate(finished, 1):
            rows += found
            for name, part in tables:
                evidence[name].append(part)
            report("Outcomes", done, total)

    rows.sort(key=lambda row: study.targets.index(row["target"]))
    of_risks = any(row["status"] == "ok" and row["estimand"] in _OF_RISKS for row in rows)
    if study.follow_up.horizon_days is None and of_risks:
        selection.note(
            "With no horizon, an outcome is an event at any time while observed, and only a hazard "
            "ratio allows for unequal follow-up. Compare target_days and comparator_days."
        )
    overall = [row for row in rows if not (row["subgroup"] or row["term"])]
    estimates, diagnostics, calibration = diagnose(pd.DataFrame(overall), study.diagnostics)
    return Results(
        study,
        estimates,
        selection.attrition(),
        selection.concepts(),
        tuple(selection.notes),
        __version__,
        None if pd.isna(vocabulary_version) else vocabulary_version,
        table("heterogeneity", [row for row in rows if row["subgroup"] or row["term"]]),
        diagnostics,
        calibration,
        **{name: table(name, pd.concat(evidence[name], ignore_index=True)) for name in evidence},
    )


def read_covariates(cdm: Cdm, selection: Selection) -> Callable[[Iterable[int]], Block]:
    """A function that builds the matrix without the exposures, and without any further ids."""
    barred = [*selection.exposures.values(), selection.sets.get("covariates.exclude")]
    always = with_descendants(
        cdm, [c for found in barred if found for c in found.roots + found.ids]
    )
    settings = selection.study.covariates
    if any(wanted.analysis.source == "DrugEra" for wanted in settings.wanted()):
        # An era holds the ingredient, even where an exposure lists only its products.
        products = [c for found in selection.exposures.values() for c in found.roots]
        always.update(
            cdm.fetch_integers(groups(cdm.layout, Form.CONCEPT, "Drug", products))[1].tolist()
        )
    history = History(cdm, selection.users.rows, settings)
    for note in history.notes:
        selection.note(note)
    return lambda ids: history.covariates(always.union(ids))
