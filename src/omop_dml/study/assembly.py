"""From the results of a study's tasks to its tables."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from omop_dml import __version__
from omop_dml.extract.study_data import StudyCohorts, StudyData
from omop_dml.extract.study_population import attrition, populations
from omop_dml.notes import log_notes
from omop_dml.results.diagnostics import diagnose
from omop_dml.results.rows import TASK, AttritionRow, ConceptRow, EstimateRow, every_task, task_key
from omop_dml.results.tables import Results, joined, table
from omop_dml.spec.study import Study
from omop_dml.stats.effect import Status
from omop_dml.stats.estimands import Estimand
from omop_dml.study.plan import batches
from omop_dml.study.task import TaskResult

_OF_RISKS = (Estimand.CONDITIONAL_LOG_OR, Estimand.RISK_DIFFERENCE)


def assemble(data: StudyData, finished: Iterable[TaskResult]) -> Results:
    study, by_key = data.study, {result.key: result for result in finished}
    keys = every_task(study)
    rows = [row for key in keys for row in by_key[key].rows]

    # The other tables go by outcome within an analysis, and then by pair.
    analyses = {name: k for k, name in enumerate(study.analysis_names)}
    outcomes = {name: k for k, name in enumerate(study.all_outcomes)}
    keys.sort(key=lambda key: (analyses[key.analysis], outcomes[key.outcome]))
    parts = [by_key[key].tables for key in keys]
    names = dict.fromkeys(name for own in parts for name in own)
    tables = {name: joined(name, (own[name] for own in parts if name in own)) for name in names}
    if "covariate_ref" in tables:
        tables["covariate_ref"] = tables["covariate_ref"].drop_duplicates(ignore_index=True)

    notes = [note for batch in batches(data) for note in batch.notes(data)]
    notes = list(dict.fromkeys([*notes, *_notes(study, rows)]))
    log_notes(notes)
    steps = attrition_table(data.cohorts)
    steps = pd.concat([steps, tables.pop("attrition", steps[:0])], ignore_index=True)
    tables["attrition"] = steps.iloc[
        np.argsort(steps.groupby(TASK, sort=False).ngroup(), kind="stable")
    ]
    tables |= diagnose(rows, study)
    for name in "estimates", "heterogeneity", "attrition":
        tables[name] = table(name, _with_ids(tables[name].reset_index(drop=True), study))
    return Results(
        study=study,
        concepts=table("concepts", _concepts(data.cohorts)),
        notes=(*(study.protocol.notes if study.protocol else ()), *data.notes, *notes),
        package_version=__version__,
        vocabulary_version=data.vocabulary_version,
        **tables,
    )


def _with_ids(rows: pd.DataFrame, study: Study) -> pd.DataFrame:
    exposures = {name: one.id for name, one in study.exposures.items()}
    outcomes = {name: one.id for name, one in study.all_outcomes.items()}
    ids = {"target": exposures, "comparator": exposures, "outcome": outcomes}
    return rows.assign(
        **{
            f"{role}_id": pd.array(list(map(own.get, rows[role])), "Int64")
            for role, own in ids.items()
        }
    )


def attrition_table(cohorts: StudyCohorts) -> pd.DataFrame:
    """Every step of every task, so that each can be read on its own."""
    rows, outcomes = [], list(cohorts.study.all_outcomes)
    for analysis, population in populations(cohorts):
        for arms in population.comparisons():
            for outcome in (o for o in outcomes if cohorts.study.runs(analysis, arms.pair, o)):
                key = task_key(analysis, arms.pair, outcome)._asdict()
                steps = enumerate(attrition(arms, population.followed(arms, outcome)), 1)
                rows += [AttritionRow(**key, step=k, **step._asdict()) for k, step in steps]
    return table("attrition", rows)


def _concepts(cohorts: StudyCohorts) -> Iterator[ConceptRow]:
    for name, analysis in cohorts.study.every_analysis.items():
        for listed in cohorts.concepts:
            if listed.excluded is None or {*listed.excluded} == {*analysis.covariates.exclude}:
                for entry in listed.entries:
                    yield ConceptRow(analysis=name, concept_set=listed.place, **entry._asdict())


def _notes(study: Study, rows: list[EstimateRow]) -> Iterator[str]:
    analyses, outcomes = study.every_analysis, study.all_outcomes
    of_risks = {
        (r.analysis, r.outcome) for r in rows if r.status == Status.OK and r.estimand in _OF_RISKS
    }
    windows = (analyses[name].follow_up_of(outcomes[outcome]) for name, outcome in of_risks)
    if any(window.horizon_days is None for window in windows):
        yield (
            "With no horizon, an outcome is an event at any time while observed, and only a hazard "
            "ratio allows for unequal follow-up. Compare target_days and comparator_days."
        )
