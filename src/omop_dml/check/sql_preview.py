"""The SQL of a study or a cohort, written out for a database administrator."""

import textwrap
from collections.abc import Callable, Iterator

import numpy as np
import sqlalchemy as sa
import sqlparse
from sqlparse.exceptions import SQLParseError

from omop_dml.cdm.dialects import ENGINES
from omop_dml.cdm.layout import Layout
from omop_dml.queries import history, values, vocabulary
from omop_dml.queries import study as queries
from omop_dml.queries.cohort import cohort
from omop_dml.queries.groups import groups
from omop_dml.queries.records import Members, stored_cohort
from omop_dml.spec.cohort import CohortDefinition
from omop_dml.spec.concepts import DOMAINS, ConceptItem, ConceptSet
from omop_dml.spec.feature_extraction import Form
from omop_dml.spec.phenotypes import Phenotype
from omop_dml.spec.sources import SOURCES
from omop_dml.spec.study import Study
from omop_dml.study.selection import requests

Statement = tuple[str, vocabulary.Query]
Quote = Callable[[str], str]  # a schema's name

_PREFACE = """\
Every statement only reads. A run also lists the CDM's tables and columns in the catalog, and
asks some tables for one row. Written without a database, this differs from a run in two ways.
A run looks each concept set up first, mapping non-standard ids, and sends the ids where a
subquery stands here. And it searches the tables of the concepts' own domains; here an exposure
is taken for a drug and a study's other sets for conditions, and a cohort's sets are looked for in
six tables, unless a set names its domain."""
_CLIENT_TABLES = """\
The tables named client_... are sent with the statement that uses them, and are never stored.
One example row stands for each here, and the id 1 for the concepts that a run has found."""


def preview_sql(
    definition: Study | CohortDefinition,
    dialect_name: str,
    cdm_schema: str | None = None,
    vocabulary_schema: str | None = None,
) -> str:
    engine = ENGINES[dialect_name].make_dialect()
    quote = ENGINES[dialect_name].quoted_schema
    schemas = (name and quote(name) for name in (cdm_schema, vocabulary_schema))
    layout = Layout.standard(*schemas, indexed=dialect_name == "postgresql")
    parts = [_comment(f"{definition.name}, for {dialect_name}"), _comment(_PREFACE)]
    if isinstance(definition, Study):
        parts.append(_comment(_CLIENT_TABLES))
        statements = list(_study_statements(layout, definition, quote))
    else:
        statements = [("The cohort.", _cohort(layout, definition))]
    for purpose, query in statements:
        text = str(query.compile(dialect=engine, compile_kwargs={"literal_binds": True}))
        parts.append(f"{_comment(purpose)}\n{_indented(text)};")
    return "\n\n".join(parts) + "\n"


def _indented(statement: str) -> str:
    try:
        return sqlparse.format(statement, reindent=True, wrap_after=80)
    except SQLParseError:  # too long for it, and already on many lines
        return statement


def _comment(text: str) -> str:
    """On lines of its own making, so that a line break in a name cannot end the comment."""
    return textwrap.fill(" ".join(text.split()), 98, initial_indent="-- ", subsequent_indent="-- ")


def _members(layout: Layout, wanted: ConceptSet, *default: str) -> Members:
    listed = [(c, False) for c in wanted.concepts] + [(c, True) for c in wanted.exclude]
    items = [ConceptItem(concept=c, descendants=wanted.descendants, excluded=x) for c, x in listed]
    coded = vocabulary.coded(layout, wanted.codes, wanted.descendants) if wanted.codes else []
    found = vocabulary.members(layout, [[*items, *wanted.items]], *coded).cte()
    return Members(wanted.domain or default, sa.select(found.c.concept_id))


def _cohort(layout: Layout, definition: CohortDefinition) -> vocabulary.Query:
    members = {
        key: _members(
            layout, definition.concept_sets[key] if isinstance(key, str) else key, *DOMAINS
        )
        for key in definition.concept_keys()
    }
    return cohort(layout, definition, members)


def _cohort_statements(layout: Layout, study: Study, quote: Quote) -> Iterator[Statement]:
    for place, wanted in study.phenotypes.items():
        if wanted.cohort:
            yield f"The cohort of {place}.", _cohort(layout, wanted.cohort)
        elif stored := wanted.cohort_table:
            query = stored_cohort(
                layout.with_standard_cohort_table(stored.table, quote), stored.table, stored.id
            )
            yield f"The cohort of {place}.", query


def _study_statements(layout: Layout, study: Study, quote: Quote) -> Iterator[Statement]:
    one, day = np.array([1]), np.array(["2020-01-01"], "datetime64[D]")

    def dated(wanted: Phenotype, name: str, domain: str) -> queries.Dated:
        return (
            queries.cohort_starts(name, one, day)
            if wanted.is_cohort
            else _members(layout, wanted, domain)
        )

    sets = {place: request.concept_set for place, request in requests(study).items()}
    listed = [c for s in sets.values() for c in (*s.concepts, *s.exclude)]
    codes = [code.partition(":")[2] for s in sets.values() for code in s.codes]
    yield "The listed concepts, to check them.", vocabulary.concepts(layout, listed)
    yield (
        "The listed codes, and ids that may be codes.",
        vocabulary.concepts_with_codes(layout, sorted({*codes, *map(str, listed)})),
    )
    yield "What non-standard ones map to.", vocabulary.standard_equivalents(layout, listed)

    yield from _cohort_statements(layout, study, quote)
    exposures = [dated(s, f"exposure_{k}", "Drug") for k, s in enumerate(study.exposures.values())]
    indication = dated(study.indication, "indication", "Condition") if study.indication else None
    numbers = ", ".join(f"{k} is {name}" for k, name in enumerate(study.exposures))
    yield (
        f"Each person's first record of each exposure ({numbers}). The client applies the "
        "population's rules to these rows, and counts attrition.",
        queries.first_exposures(layout, exposures, indication),
    )
    yield (
        "The exposures' descendants, which are kept out of the covariates.",
        vocabulary.descendants(
            layout, [c for s in study.exposures.values() for c in s.concepts] or [1]
        ),
    )

    rows = queries.cohort_table(one, one, day)
    listed_drugs = [s for s in study.exposures.values() if not s.is_cohort]
    for drug_domain in DOMAINS if study.follow_up.on_treatment else ():
        if any(drug_domain in (s.domain or ["Drug"]) for s in listed_drugs):
            yield (
                "The exposures' records, from which the client finds the end of treatment.",
                queries.exposure_records(layout, rows, drug_domain, queries.sets_table(one, one)),
            )
    searched: set[str] = set()
    firsts: dict[str, Phenotype] = {}
    for name, outcome in study.outcomes.items():
        if outcome.value is None:
            firsts[f"outcome {name}"] = outcome
            continue
        members = _members(layout, outcome, "Measurement")
        first_day, _ = study.follow_up.window(outcome.value)
        followed = values.followed_table(one, rows.arrays["index_date"], one)
        yield (
            f"The last values of the outcome {name}, by the index day and in its window.",
            values.last_values(layout, followed, members, outcome.value, first_day),
        )
    if study.negative_controls:
        firsts["negative controls"] = Phenotype(concepts=study.negative_controls)
    firsts |= {f"subgroup {name}": s.history for name, s in study.subgroups.items() if s.history}
    for name, wanted in firsts.items():
        if wanted.is_cohort:
            continue
        members = _members(layout, wanted, "Condition")
        searched.update(members.domains)
        assert isinstance(members.ids, sa.SelectBase)
        yield f"The concepts of the {name}.", members.ids
    for domain in (domain for domain in DOMAINS if domain in searched):
        yield (
            f"The first record of each outcome in the {domain} domain.",
            queries.first_outcomes(layout, rows, domain, queries.sets_table(one, one)),
        )
    analyses = study.covariates.wanted()
    for scan in history.scans(analyses, study.covariates.end_day):
        yield f"{scan.source} covariates.", history.history(layout, rows, scan)
        for form in scan.forms & {Form.ANCESTOR, Form.GROUP}:
            holds = str(SOURCES[scan.source].holds)
            yield "The groups of the concepts found.", groups(layout, form, holds, [1])
        if Form.SCORE in scan.forms:
            yield "The concepts that give points in a score.", vocabulary.lineage(layout, [1])
            yield "And by code, for the DCSI.", vocabulary.mapped_from(layout, "ICD9CM", ["250"])
    yield "Age and sex.", history.demographics(layout, rows, analyses)
    yield "The names of the concepts found.", vocabulary.concepts(layout, [1])
    yield "The vocabulary's version.", vocabulary.version(layout)
