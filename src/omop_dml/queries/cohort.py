"""A cohort definition as one SELECT. The steps and their order are those of ATLAS."""

from collections.abc import Mapping

import sqlalchemy as sa

from omop_dml.cdm.layout import Layout
from omop_dml.queries.criteria import entry_columns, limited
from omop_dml.queries.exits import cohort_rows
from omop_dml.queries.records import Members
from omop_dml.queries.rules import Rules, as_number
from omop_dml.queries.vocabulary import Query
from omop_dml.spec.cohort import CohortDefinition, ConceptKey


def cohort(
    layout: Layout, definition: CohortDefinition, members: Mapping[ConceptKey, Members]
) -> Query:
    """subject_id, cohort_start_date and cohort_end_date."""
    rules = Rules(layout, definition, members)
    events = rules.meeting(_qualified(rules, definition, counted=False), definition.inclusion)
    rows = cohort_rows(rules, limited(events, definition.limit), definition)
    return rows.execution_options(unpredictable=True)


def inclusion_counts(
    layout: Layout, definition: CohortDefinition, members: Mapping[ConceptKey, Members]
) -> Query:
    """The number of events with each pattern of rules met, and that pattern as 0s and 1s."""
    rules = Rules(layout, definition, members)
    events, tests = rules.tallied(_qualified(rules, definition, counted=True), definition.inclusion)
    columns = (as_number(test).label(f"rule_{k}") for k, test in enumerate(tests))
    pattern = events.with_only_columns(*columns, maintain_column_froms=True).subquery().c
    counts = sa.select(sa.func.count().label("events"), *pattern).group_by(*pattern)
    return counts.execution_options(unpredictable=True)


def _qualified(rules: Rules, definition: CohortDefinition, counted: bool) -> sa.FromClause:
    """The events that the inclusion rules judge, with only the columns that later steps need."""
    columns = sorted(entry_columns(definition))
    qualifying = [definition.qualifying] if definition.qualifying else []
    required = qualifying + ([] if counted else [*definition.inclusion])
    entries = [
        rules.narrowed(rules.events(records, columns, once=counted), records, required)
        for records in definition.entry
    ]
    events = sa.union_all(*map(sa.select, entries)).subquery() if entries[1:] else entries[0]
    days = definition.prior_observation_days, definition.post_observation_days
    events = limited(rules.observed(events, *days), definition.entry_limit)
    qualified = rules.meeting(events, qualifying)
    return limited(qualified, definition.qualifying_limit)
