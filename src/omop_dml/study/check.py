"""What a study would find in a database, without any estimate."""

from dataclasses import dataclass

import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.extract.concepts import Resolved, describe
from omop_dml.queries.records import record_counts
from omop_dml.spec.study import Study
from omop_dml.study.selection import Selection


@dataclass(frozen=True)
class Check:
    # concept_set, concept_id, concept_name, role (listed, excluded or descendant), records, persons
    concepts: pd.DataFrame
    attrition: pd.DataFrame
    notes: tuple[str, ...]


def check_study(cdm: Cdm, study: Study) -> Check:
    """Concept names, records per concept, attrition, and problems of the database."""
    selection = Selection(cdm, study)
    concepts = [_concepts(cdm, selection, place, found) for place, found in selection.sets.items()]
    for domain in study.covariates.domains:
        table = EVENT_TABLES[domain].name
        if not cdm.has_rows(table):
            selection.note(f"{table.upper()} is empty or missing, so it gives no covariates.")
        elif cdm.batch_rows and not cdm.layout.tables[table].indexed_by_person:
            selection.note(f"{table.upper()} has no index on person_id, so it is read whole.")
    frame = pd.concat(concepts, ignore_index=True)
    return Check(frame, selection.attrition(), tuple(selection.notes))


def _concepts(cdm: Cdm, selection: Selection, place: str, found: Resolved) -> pd.DataFrame:
    counts = cdm.fetch(record_counts(cdm.layout, found.members))
    if counts.empty:
        selection.note(f"{place}: no record in the database has any of its concepts.")
    known = describe(cdm, found.ids)
    if elsewhere := sorted({c.domain_id for c in known.values()} - set(found.domains)):
        selection.note(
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
            "concept_set": place,
            "concept_id": ids,
            "concept_name": [names[c] for c in ids],
            "role": [roles.get(c, "descendant") for c in ids],
        }
    )
    counts = counts.set_index("concept_id").reindex(ids, fill_value=0).astype("int64")
    return frame.join(counts, on="concept_id")
