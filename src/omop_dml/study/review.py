"""The SQL of a study or a cohort, written out for a database administrator."""

import textwrap
from collections.abc import Iterator

import numpy as np
import sqlalchemy as sa
import sqlparse

from omop_dml.cdm.dialects import dialect
from omop_dml.cdm.layout import Layout
from omop_dml.queries import study as queries
from omop_dml.queries import values, vocabulary
from omop_dml.queries.cohort import cohort
from omop_dml.queries.records import Members
from omop_dml.spec.cohort import CohortDefinition
from omop_dml.spec.concepts import DOMAINS, ConceptItem, ConceptSet, Domain
from omop_dml.spec.study import Study
from omop_dml.study.selection import requests

Statement = tuple[str, vocabulary.Query]

_PREFACE = """\
Every statement only reads. A run also lists the CDM's tables and columns in the catalog, and
asks some tables for one row. Written without a database, this differs from a run in two ways.
A run looks each concept set up first, mapping non-standard ids, and sends the ids where a
subquery stands here. And it searches the tables of the concepts' own domains; here an exposure
is taken for a drug and any other set for a condition, unless the set names its domain."""
_CLIENT_TABLES = """\
The tables named client_... are sent with the statement that uses them, and are never stored.
One example row stands for each here, and the id 1 for the concepts that a run has found."""


def review_sql(
    definition: Study | CohortDefinition,
    dialect_name: str,
    cdm_schema: str | None = None,
    vocabulary_schema: str | None = None,
) -> str:
    engine = dialect(dialect_name)
    quote = engine.identifier_preparer.quote
    layout = Layout.standard(*(name and quote(name) for name in (cdm_schema, vocabulary_schema)))
    parts = [_comment(f"{definition.name}, for {dialect_name}"), _comment(_PREFACE)]
    if isinstance(definition, Study):
        parts.append(_comment(_CLIENT_TABLES))
        statements = list(_study_statements(layout, definition))
    else:
        members = {s: _members(layout, s, "Condition") for s in definition.concept_sets()}
        statements = [("The cohort.", cohort(layout, definition, members))]
    for purpose, query in statements:
        text = str(query.compile(dialect=engine, compile_kwargs={"literal_binds": True}))
        parts.append(f"{_comment(purpose)}\n{sqlparse.format(text, reindent=True, wrap_after=80)};")
    return "\n\n".join(parts) + "\n"


def _comment(text: str) -> str:
    """On lines of its own making, so that a line break in a name cannot end the comment."""
    return textwrap.fill(" ".join(text.split()), 98, initial_indent="-- ", subsequent_indent="-- ")


def _members(layout: Layout, wanted: ConceptSet, default: Domain) -> Members:
    listed = [(c, False) for c in wanted.concepts] + [(c, True) for c in wanted.exclude]
    items = [ConceptItem(concept=c, descendants=wanted.descendants, excluded=x) for c, x in listed]
    coded = vocabulary.coded(layout, wanted.codes, wanted.descendants) if wanted.codes else []
    query = vocabulary.members(layout, [*items, *wanted.items], *coded)
    return Members(wanted.domain or (default,), query)


def _study_statements(layout: Layout, study: Study) -> Iterator[Statement]:
    sets = {place: request.concept_set for place, request in requests(study).items()}
    listed = [c for s in sets.values() for c in (*s.concepts, *s.exclude)]
    codes = [code.partition(":")[2] for s in sets.values() for code in s.codes]
    yield "The listed concepts, to check them.", vocabulary.concepts(layout, listed)
    yield (
        "The listed codes, and ids that may be codes.",
        vocabulary.concepts_with_codes(layout, sorted({*codes, *map(str, listed)})),
    )
    yield "What non-standard ones map to.", vocabulary.standard_equivalents(layout, listed)

    exposures = [_members(layout, wanted, "Drug") for wanted in study.exposures.values()]
    indication = _members(layout, study.indication, "Condition") if study.indication else None
    numbers = ", ".join(f"{k} is {name}" for k, name in enumerate(study.exposures))
    yield (
        f"Each person's first record of each exposure ({numbers}). The client applies the "
        "population's rules to these rows, and counts attrition.",
        queries.first_exposures(layout, exposures, indication),
    )
    yield (
        "The exposures' descendants, which are kept out of the covariates.",
        vocabulary.descendants(layout, [c for s in study.exposures.values() for c in s.concepts]),
    )

    one = np.array([1])
    rows = queries.cohort_table(one, one, np.array(["2020-01-01"], "datetime64[D]"))
    searched: set[Domain] = set()
    dated: dict[str, ConceptSet] = {}
    for name, outcome in study.all_outcomes.items():
        if outcome.value is None:
            dated[f"outcome {name}"] = outcome
            continue
        members = _members(layout, outcome, "Measurement")
        first_day, _ = study.follow_up.window(outcome.value)
        followed = values.followed_table(one, rows.arrays["index_date"], one)
        yield (
            f"The last values of the outcome {name}, by the index day and in its window.",
            values.last_values(layout, followed, members, outcome.value, first_day),
        )
    dated |= {f"subgroup {name}": s.history for name, s in study.subgroups.items() if s.history}
    for name, wanted in dated.items():
        members = _members(layout, wanted, "Condition")
        searched.update(members.domains)
        assert isinstance(members.ids, sa.SelectBase)
        yield f"The concepts of the {name}.", members.ids
    for domain in (domain for domain in DOMAINS if domain in searched):
        yield (
            f"The first record of each outcome in the {domain} domain.",
            queries.first_outcomes(layout, rows, domain, queries.outcome_table(one, one)),
        )
    for domain in study.covariates.domains:
        yield f"{domain} covariates.", queries.history(layout, rows, domain)
        yield "The groups of the concepts found.", vocabulary.groups(layout, domain, [1])
    yield "Age and sex.", queries.demographics(layout, rows)
    yield "The names of the concepts found.", vocabulary.concepts(layout, [1])
    yield "The vocabulary's version.", vocabulary.version(layout)
