"""What is amiss in a database, and how a study takes it."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.cdm.tables import EVENT_TABLES, searched_columns
from omop_dml.queries import profile
from omop_dml.queries.groups import groups
from omop_dml.spec.feature_extraction import Form
from omop_dml.spec.sources import SOURCES
from omop_dml.spec.study import Study

_ALWAYS_READ = ("person", "observation_period", "concept", "concept_ancestor")


def data_quality_notes(
    cdm: Cdm, study: Study, totals: pd.DataFrame, known: Mapping[int, Any]
) -> Iterator[str]:
    """`totals` is from `count_records`, and `known` describes its concepts."""
    settings = (analysis.covariates for analysis in study.every_analysis.values())
    sources = dict.fromkeys(wanted.analysis.source for own in settings for wanted in own.wanted())
    tables = [SOURCES[source].name for source in sources if source]
    for table in (table for table in tables if not cdm.has_rows(table)):
        instead = "its occurrences stand in" if table.endswith("era") else "it gives no covariates"
        yield f"{table.upper()} is empty or missing, so {instead}."
    if cdm.uses_indexes:
        yield from _missing_indexes(cdm, [*_ALWAYS_READ, *tables])
    for text, query in profile.faults(cdm.layout).items():
        if count := cdm.fetch_rows(query)[0][0]:
            yield f"{count:,} {text}."
    if cdm.layout.lacks_self_rows and cdm.has_rows("concept_ancestor"):
        yield "CONCEPT_ANCESTOR does not list each concept under itself. It is read as if it did."
    yield from _unusable_concepts(cdm, totals, known)


def _missing_indexes(cdm: Cdm, tables: list[str]) -> Iterator[str]:
    for table in filter(cdm.has_rows, tables):
        stored = cdm.layout.tables[table]
        wanted = [column for column in searched_columns(table) if column in stored.columns]
        if missing := [column for column in wanted if column not in stored.indexed]:
            yield (
                f"{table.upper()} has no index on {' or on '.join(missing)}, or is a view. "
                "Without them it is read whole."
            )
        for column in (c for c in wanted if c in stored.indexed and not stored.is_searchable(c)):
            kind = stored.columns[column].type
            yield f"{table.upper()}.{column} is stored as {kind}, so its index is of no use."


def _unusable_concepts(cdm: Cdm, totals: pd.DataFrame, known: Mapping[int, Any]) -> Iterator[str]:
    drugs = {
        c for c, one in known.items() if (one.domain_id, one.standard_concept) == ("Drug", "S")
    }
    linked = cdm.fetch_integers(groups(cdm.layout, Form.CONCEPT, "Drug", drugs))[0].tolist()
    orphans = drugs - {*linked} if cdm.has_rows("concept_ancestor") else set()
    for domain, rows in totals.groupby("domain", sort=False):
        concept = rows.concept_id
        kinds = {
            "have concept 0, and are not used": concept == 0,
            "have a concept that the vocabulary lacks, and so belong to no group": (concept != 0)
            & ~concept.isin(known.keys()),
            "are of a standard drug without an ingredient, which no ingredient's set finds": (
                concept.isin(orphans)
            ),
        }
        for text, applies in kinds.items():
            if count := rows.records[applies].sum():
                commonest = concept[rows.records[applies].idxmax()]
                name = f" ({known[commonest].concept_name})" if commonest in known else ""
                example = f" The commonest is {commonest}{name}." if commonest else ""
                yield (
                    f"{count:,} of the {rows.records.sum():,} records of "
                    f"{EVENT_TABLES[domain].name.upper()} {text}.{example}"
                )
