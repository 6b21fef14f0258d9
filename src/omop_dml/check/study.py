"""What a study would find in a database, without any estimate."""

from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.cdm.tables import TABLES
from omop_dml.check.data_quality import data_quality_notes
from omop_dml.check.related_concepts import COLUMNS as NEARBY_COLUMNS
from omop_dml.check.related_concepts import RelatedConcepts
from omop_dml.errors import Place
from omop_dml.extract.cohort import INCLUSION_COLUMNS
from omop_dml.extract.concepts import Resolved
from omop_dml.extract.search import count_records
from omop_dml.extract.study import CohortReader
from omop_dml.extract.study_concepts import StudyConcepts
from omop_dml.extract.study_population import populations
from omop_dml.extract.vocabulary import describe, is_usable
from omop_dml.notes import log_notes
from omop_dml.queries.records import record_counts
from omop_dml.results.rows import TASK
from omop_dml.results.tables import in_notebook
from omop_dml.spec.study import CONTROL_SECTIONS, Study
from omop_dml.study.assembly import attrition_table

MAX_CONCEPTS_SHOWN, MAX_ROWS_SHOWN = 10, 100  # of a set, and of a table


@dataclass(frozen=True, repr=False)
class Check:
    # concept_set, concept_id, concept_name, role (listed, excluded or descendant), records,
    # persons, and kept_out (of the covariates)
    concepts: pd.DataFrame
    attrition: pd.DataFrame
    notes: tuple[str, ...]
    cohorts: dict[str, str]  # each in plain English, with its size
    inclusion: pd.DataFrame  # cohort, and the columns of `count_inclusion`
    nearby: pd.DataFrame  # concepts outside a set that have records, and their relation to it
    shared_steps: frozenset[str] = frozenset()  # of the attrition: those that no outcome changes

    def _overview(self) -> dict[str, pd.DataFrame]:
        """What is read first. The fields have every row."""
        keys = ["concept_set", "concept_id", "concept_name", "role", "records", "persons"]
        concepts = self.concepts.groupby("concept_set", sort=False).head(MAX_CONCEPTS_SHOWN)[keys]
        steps = self.attrition[[*TASK, "description", "target_subjects", "comparator_subjects"]]
        is_shared = steps.description.isin(self.shared_steps)
        steps = steps.assign(outcome=steps.outcome.mask(is_shared, "")).drop_duplicates()
        found = {
            "Notes": pd.DataFrame({"note": self.notes}),
            "Cohorts": pd.DataFrame(self.cohorts.items(), columns=["cohort", "definition"]),
            "Inclusion rules": self.inclusion,
            "Concepts": concepts,
            "Near a concept set, and not counted": self.nearby,
            "Attrition": steps,
        }
        return {
            title: rows.rename(columns=lambda x: x.replace("_", " "))
            for title, rows in found.items()
            if len(rows)
        }

    def __repr__(self) -> str:
        parts = self._overview().items()
        return "\n\n".join(
            f"{title}\n{rows.to_string(index=False, max_rows=MAX_ROWS_SHOWN)}"
            for title, rows in parts
        )

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            tables = "".join(
                f"<h4>{title}</h4>{rows.to_html(index=False, border=0, max_rows=MAX_ROWS_SHOWN)}"
                for title, rows in self._overview().items()
            )
        return in_notebook(tables.replace("\\n", "<br>"))


def check_study(cdm: Cdm, study: Study) -> Check:
    """Concept names, records per concept, attrition, and problems of the database."""
    return cdm.consistently(partial(_check, cdm, study))


def _check(cdm: Cdm, study: Study) -> Check:
    reader = CohortReader(cdm, study)
    looked_up, notes = reader.concepts, list(reader.notes)
    sets = {place: found.widened for place, found in looked_up.sets.items() if found.domains}
    concepts = [_concepts(looked_up, place, found, notes) for place, found in sets.items()]
    totals = count_records(cdm)
    known = describe(cdm, {*totals.concept_id.tolist(), *totals.source.tolist()} - {0})
    notes += data_quality_notes(cdm, study, totals, known)
    around, near = RelatedConcepts(cdm, totals, known), list[tuple[object, ...]]()
    exposures = {concept for found in looked_up.exposures.values() for concept in found.ids}
    for (place, found), counted in zip(sets.items(), concepts, strict=True):
        is_minor = place.section in CONTROL_SECTIONS and counted.records.any()
        if not (is_minor or place in looked_up.excluded):
            near += around.of(place.label, found, exposures)

    wanted, cohorts, inclusion = study.phenotypes, {}, []
    for place, built in looked_up.built.items():
        size = f"It has {len(built.rows):,} rows of {built.rows.subject_id.nunique():,} persons."
        cohorts[place.label] = f"{wanted[place]}\n\n{size}"
        counts = built.cohort.inclusion_counts().to_dict("records") if built.cohort else []
        inclusion += [{"cohort": place.label} | row for row in counts]
    every_pair = (arms for _, one in populations(reader.cohorts) for arms in one.comparisons())
    log_notes(notes)
    return Check(
        pd.concat(concepts, ignore_index=True),
        attrition_table(reader.cohorts),
        tuple(notes),
        cohorts,
        pd.DataFrame(inclusion, columns=["cohort", *INCLUSION_COLUMNS]),
        pd.DataFrame(near, columns=NEARBY_COLUMNS),
        frozenset(step.description for arms in every_pair for step in arms.attrition),
    )


def _concepts(
    looked_up: StudyConcepts, place: Place, found: Resolved, notes: list[str]
) -> pd.DataFrame:
    """It adds to the notes."""
    cdm = looked_up.cdm
    layout = replace(cdm.layout, read_as_empty=frozenset(TABLES))
    counts = cdm.fetch(record_counts(layout, found.members))
    if counts.empty and not looked_up.includes_death(place):
        notes.append(f"{place}: no record in the database has any of its concepts.")
    known = describe(cdm, found.ids)
    elsewhere = sorted({c.domain_id for c in known.values() if is_usable(c)} - set(found.domains))
    if elsewhere and place not in looked_up.built:
        notes.append(
            f"{place}: it is looked for in {', '.join(found.domains)}, but some of its concepts "
            f"are in {', '.join(elsewhere)}. To look there too, list the domains under domain."
        )
    roles = {e.concept_id: "excluded" if e.excluded else "listed" for e in found.listed}
    names = {c: known[c].concept_name for c in known} | {
        e.concept_id: e.concept_name for e in found.listed
    }
    counts = counts.sort_values(["records", "concept_id"], ascending=[False, True])
    ids = list(dict.fromkeys([*roles, *counts.concept_id.tolist()]))
    frame = pd.DataFrame(
        {
            "concept_set": place.label,
            "concept_id": ids,
            "concept_name": [names.get(c, "") for c in ids],
            "role": [roles.get(c, "descendant") for c in ids],
        }
    )
    counts = counts.set_index("concept_id").reindex(ids, fill_value=0).astype("int64")
    kept_out = place.section == "exposures" or place in looked_up.excluded
    return frame.join(counts, on="concept_id").assign(kept_out=kept_out)
