"""The SQL of a study or a cohort, written out for a database administrator.

A study's comes from running its own extraction, on a database that has no data.
"""

import textwrap
from collections.abc import Iterator

import sqlparse
from sqlparse.exceptions import SQLParseError

from omop_dml.cdm.dialects import ENGINES
from omop_dml.cdm.dialects.base import Spellings
from omop_dml.cdm.layout import Layout
from omop_dml.cdm.tables import TABLES
from omop_dml.check.dry_run import DryRun, Statement
from omop_dml.errors import printable
from omop_dml.extract.cohort import look_up
from omop_dml.extract.study import read_study
from omop_dml.spec.cohort import CohortDefinition, CohortTable
from omop_dml.spec.study import Study

_OF_A_COHORT = """\
This statement only reads, and stands on its own. A run looks each concept set up first, mapping
non-standard ids, and sends the ids where a subquery stands here. It also searches only the tables
of the concepts' own domains, where this searches every table that a set could be in."""
_OF_A_STUDY = """\
Every statement only reads. A run sends no others, and leaves out those that it does not need. It
sends some several times, with other ids. Written without a database, they differ from a run's in
three ways. A run sends a concept set's ids where a subquery stands here, and searches only the
tables of its concepts' own domains. It casts a column that is not stored as the CDM has it, and
gives CONCEPT_ANCESTOR the self rows that it may lack. And the tables named client_..., which are
sent with a statement and never stored, have a run's own persons and concepts in place of the
examples here."""
_ERAS = frozenset({"condition_era", "drug_era"})
WIDTH = 98


def preview_sql(
    definition: Study | CohortDefinition,
    dialect_name: str,
    cdm_schema: str | None = None,
    vocabulary_schema: str | None = None,
) -> str:
    engine = ENGINES[dialect_name]
    schemas = [name and engine.quoted_schema(name) for name in (cdm_schema, vocabulary_schema)]
    parts = [_comment(f"{definition.name}, for {dialect_name}")]
    if isinstance(definition, Study):
        session = "; ".join(engine.session_statements)
        parts += [_comment(_OF_A_STUDY), _comment(f"These prepare a connection: {session}.")]
        statements = list(_study_statements(definition, engine, schemas))
    else:
        parts.append(_comment(_OF_A_COHORT))
        [cohort] = look_up(DryRun(engine, Layout.standard(*schemas)), [definition])
        statements = [Statement("The cohort.", cohort.query())]

    dialect, purposes = engine.make_dialect(), dict[str, str]()
    for purpose, query in statements:
        text = str(query.compile(dialect=dialect, compile_kwargs={"literal_binds": True}))
        purposes.setdefault(text, purpose)
    parts += [f"{_comment(purpose)}\n{_indented(text)};" for text, purpose in purposes.items()]
    return "\n\n".join(parts) + "\n"


def _study_statements(
    study: Study, engine: type[Spellings], schemas: list[str | None]
) -> Iterator[Statement]:
    """First for a database that is complete, and then for the kinds that are read otherwise."""
    cohorts = (one for wanted in study.phenotypes.values() for one in wanted.whole_cohorts())
    stored = (one.table for one in cohorts if isinstance(one, CohortTable))
    cohort_tables = (table.rpartition(".")[2].lower() for table in stored)
    for statement in engine.catalog_statements([*TABLES, *dict.fromkeys(cohort_tables)]):
        yield Statement("How the tables are stored.", statement)

    kinds = {"": (engine.uses_indexes, frozenset[str]())}
    kinds["If an era table is empty."] = engine.uses_indexes, _ERAS
    if engine.uses_indexes:
        kinds["If the table has no index on person_id."] = False, frozenset()
        kinds["If an era table is empty, and its stand-in has no index."] = False, _ERAS
    for condition, (indexed, without_rows) in kinds.items():
        database = DryRun(engine, Layout.standard(*schemas, indexed=indexed), without_rows)
        read_study(database, study)
        for purpose, query in database.statements:
            yield Statement(f"{purpose} {condition}", query)


def _indented(statement: str) -> str:
    try:
        return sqlparse.format(statement, reindent=True, wrap_after=80)
    except SQLParseError:  # too long for it, and already on many lines
        return statement


def _comment(text: str) -> str:
    """On lines of its own making, so that a line break in a name cannot end the comment."""
    words = printable(" ".join(text.split()))
    return textwrap.fill(words, WIDTH, initial_indent="-- ", subsequent_indent="-- ")
