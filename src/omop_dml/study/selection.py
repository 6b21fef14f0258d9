"""From a study to its people. `run`, `check` and `cohort` all start here."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, permutations, product

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.errors import ConceptError, DatabaseError
from omop_dml.extract.concepts import Request, Resolved, resolve
from omop_dml.extract.covariates import exclusion_request
from omop_dml.extract.phenotypes import build_phenotypes
from omop_dml.extract.placeholders import with_real_ends
from omop_dml.extract.population import (
    Followed,
    Step,
    find_new_users,
    first_record_days,
    first_start_days,
    follow,
    in_common_period,
    membership,
)
from omop_dml.extract.treatment import treated_until
from omop_dml.extract.values import Values, follow_values, read_values
from omop_dml.queries.study import Dated, cohort_starts
from omop_dml.results.tables import COLUMNS
from omop_dml.spec.concepts import CLINICAL_DOMAINS, DOMAINS, EXPOSURE_DOMAINS, ConceptSet
from omop_dml.spec.outcomes import VALUE_DOMAINS, Outcome
from omop_dml.spec.phenotypes import Exposure
from omop_dml.spec.sources import SOURCES
from omop_dml.spec.study import AGE, Study

log = logging.getLogger(__name__)
REFERENCE_AGE = 50  # fixed, so that an intercept means the same at every site


def requests(study: Study) -> dict[str, Request]:
    """The concept sets among those, and the drugs that are listed for a cohort."""
    found = {}
    for place, wanted in study.phenotypes.items():
        kind = place.partition(".")[0]
        domains = {"exposures": EXPOSURE_DOMAINS, "subgroups": DOMAINS}.get(kind, CLINICAL_DOMAINS)
        if isinstance(wanted, Exposure) and wanted.drugs:
            found[place] = Request(ConceptSet(concepts=wanted.drugs), bare_ids=True)
        elif isinstance(wanted, Outcome) and wanted.value:
            found[place] = Request(wanted, VALUE_DOMAINS)
        elif not wanted.is_cohort:
            found[place] = Request(wanted, domains, bare_ids=kind == "negative_controls")
    return found | exclusion_request(study.covariates)


@dataclass(frozen=True)
class Arms:
    """The new users of one target and of the reference."""

    target: str
    rows: np.ndarray  # positions among the new users
    treatment: np.ndarray
    attrition: list[Step]

    def count(self, values: np.ndarray) -> np.ndarray:
        """Sums for the target and for the comparator."""
        return np.bincount(self.treatment, values, 2)[::-1].astype(np.int64)


class Selection:
    def __init__(self, cdm: Cdm, study: Study) -> None:
        self.study = study
        wanted, listed = study.phenotypes, resolve(cdm, requests(study))
        self.built = build_phenotypes(cdm, wanted)
        own = {place: built.own for place, built in self.built.items()}
        # Of a cohort, these are the concepts that are the thing itself.
        self.sets = {place: (own | listed)[place] for place in [*wanted, *listed]}
        self.exposures = {name: self.sets[f"exposures.{name}"] for name in study.exposures}
        places = [p for p in self.sets if p.startswith(("outcomes.", "negative_controls."))]
        self.outcomes = dict(
            zip(study.all_outcomes, map(self.sets.__getitem__, places), strict=True)
        )
        _require_distinct(
            {k: s for k, s in self.exposures.items() if not study.exposures[k].is_cohort}
        )
        self.notes = [note for found in (*listed.values(), *own.values()) for note in found.notes]
        for name, control in product(study.outcomes, study.control_outcomes):
            if not set(self.outcomes[name].ids).isdisjoint(self.outcomes[control].ids):
                self.note(
                    f"{control} shares concepts with the outcome {name}. If a drug affects that, "
                    "calibration takes some of the effect away: remove the control."
                )
        if not cdm.has_rows("concept_ancestor"):
            self.note(
                "CONCEPT_ANCESTOR is empty or missing, so concept sets have no descendants and "
                "covariates are not rolled up. Load it from Athena."
            )
        if not cdm.has_rows("death"):
            self.note("DEATH is empty or missing, so nobody is taken to have died.")
        if zoned := cdm.layout.dates_with_zones:
            self.note(
                f"{', '.join(zoned)}: times with a zone were given their day in {cdm.time_zone}. "
                "If they were recorded in another zone, store them as dates."
            )

        self._require_records(cdm)
        indication = self._dated("indication", "indication") if study.indication else None
        exposures = [
            self._dated(f"exposures.{name}", f"exposure_{k}")
            for k, name in enumerate(study.exposures)
        ]
        self.users = find_new_users(cdm, exposures, indication, study.population)
        self._note_empty_sets()
        self.users, notes = with_real_ends(cdm, self.users, study.follow_up.horizon_days)
        for note in notes:
            self.note(note)
        self.users = replace(self.users, window_end=self._window_end(cdm))
        self.values: dict[str, Values] = {}
        for name, outcome in study.outcomes.items():
            if outcome.value:
                place, found = f"outcomes.{name}", self.outcomes[name]
                self.values[name] = read_values(
                    cdm, self.users, place, found, outcome.value, study.follow_up
                )
                for note in self.values[name].notes:
                    self.note(note)
        self._places = dict(zip(self.outcomes, places, strict=True))
        dated = [place for name, place in self._places.items() if name not in self.values]
        dated += [place for place in self.sets if place.startswith("subgroups.")]
        searched = [place for place in dated if place not in self.built]
        days = first_record_days(cdm, self.users.rows, [self.sets[place] for place in searched])
        self._first_day = dict(zip(searched, days, strict=True))
        for place in self.built.keys() & dated:
            self._first_day[place] = first_start_days(self.users.rows, self.built[place].rows)
        self._membership = {
            name: membership(self.users, rules, self._first_day.get(f"subgroups.{name}"))
            for name, rules in study.subgroups.items()
        }

    def _require_records(self, cdm: Cdm) -> None:
        """An empty table of drugs is a load that failed, and no finding about the hospital."""
        for name, found in self.exposures.items():
            tables = [SOURCES[domain].name for domain in found.domains]
            is_listed = f"exposures.{name}" not in self.built
            if is_listed and tables[0] in cdm.layout and not any(map(cdm.has_rows, tables)):
                raise DatabaseError(
                    f"The table {tables[0].upper()} is empty, and exposures.{name} is looked for "
                    "there. Load it, then run again."
                )

    def _note_empty_sets(self) -> None:
        steps, remedy = (
            self.users.attrition,
            "`check` shows the concepts near it that have records.",
        )
        for name, count in zip(self.exposures, steps[0][1], strict=True):
            if not count:
                self.note(f"exposures.{name}: nobody has a record of it. {remedy}")
        for (_, before), (description, after) in pairwise(steps):
            if description.startswith("Indication") and before.any() and not after.any():
                self.note(f"indication: no new user has it by the index day. {remedy}")

    def _dated(self, place: str, name: str) -> Dated:
        if place not in self.built:
            return self.sets[place].members
        first = self.built[place].rows.drop_duplicates("subject_id")
        return cohort_starts(name, first.subject_id.to_numpy(), first.cohort_start_date.to_numpy())

    def _window_end(self, cdm: Cdm) -> np.ndarray | float:
        window = self.study.follow_up
        end = self.users.switch_day - 1 if window.ends_at_switch else np.inf
        if not window.on_treatment:
            return end
        exposures = {
            name: built.rows if (built := self.built.get(f"exposures.{name}")) else found
            for name, found in self.exposures.items()
        }
        last_day, notes = treated_until(cdm, self.users, exposures, window.gap)
        for note in notes:
            self.note(note)
        return np.minimum(last_day + window.grace, end)

    def note(self, text: str) -> None:
        self.notes.append(text)
        log.warning(text)

    def comparisons(self) -> Iterator[Arms]:
        users, names = self.users, list(self.study.exposures)
        for target in self.study.targets:
            pair = [names.index(target), names.index(self.study.reference)]
            rows = np.flatnonzero(np.isin(users.exposure, pair))
            attrition = [(description, left[pair]) for description, left in users.attrition]
            if self.study.population.common_period:
                treatment = users.exposure[rows] == pair[0]
                rows = rows[in_common_period(users.rows.index_date[rows], treatment)]
                left = np.bincount(users.exposure[rows], minlength=len(names))[pair]
                attrition.append(("Index in the period common to both arms", left))
            yield Arms(target, rows, users.exposure[rows] == pair[0], attrition)

    def followed(self, arms: Arms, outcome: str) -> Followed:
        window = self.study.follow_up
        if outcome in self.values:
            return follow_values(self.users, arms.rows, self.values[outcome], window)
        return follow(self.users, arms.rows, self._first_day[self._places[outcome]], window)

    def subgroups(self, arms: Arms) -> dict[str, np.ndarray]:
        """Each of the study's, and those known to be outside it."""
        return {
            prefix + name: member[arms.rows] == inside
            for name, member in self._membership.items()
            for prefix, inside in (("", 1), ("not ", 0))
        }

    def modifiers(self, arms: Arms) -> dict[str, np.ndarray]:
        known = self._membership | {AGE: (self.users.age - REFERENCE_AGE) / 10}
        return {name: known[name][arms.rows] for name in self.study.effect_modifiers}

    def attrition(self) -> pd.DataFrame:
        """Every step for every comparison and outcome, so that each can be read on its own."""
        start, rows = self.study.follow_up.start_day, []
        state = "Observed and alive"
        if self.study.follow_up.ends_with_treatment:
            state = "Observed, alive and in the risk window"
        for arms in self.comparisons():
            for outcome in self.outcomes:
                followed = self.followed(arms, outcome)
                own = {f"{state} on day {start}": followed.at_risk}
                if outcome in self.values:
                    own["Has a value; the rest are weighted for"] = followed.event
                else:
                    own = {
                        f"No record of the outcome before day {start}": followed.outcome_free
                    } | own
                steps = [*arms.attrition, *((text, arms.count(left)) for text, left in own.items())]
                rows += [
                    (arms.target, self.study.reference, outcome, number, description, *left)
                    for number, (description, left) in enumerate(steps, 1)
                ]
        return pd.DataFrame(rows, columns=list(COLUMNS["attrition"]))

    def concepts(self) -> pd.DataFrame:
        rows = [(place, *entry) for place, found in self.sets.items() for entry in found.listed]
        return pd.DataFrame(rows, columns=list(COLUMNS["concepts"]))

    def cohorts(self) -> dict[str, pd.DataFrame]:
        """Each exposure's new users, from the index to the end of follow-up."""
        users = self.users
        length = np.maximum(users.last_day(self.study.follow_up.horizon_days), 0)
        frame = pd.DataFrame(
            {
                "subject_id": users.rows.person_id,
                "cohort_start_date": users.rows.index_date,
                "cohort_end_date": users.rows.index_date + length.astype("timedelta64[D]"),
            }
        )
        return {
            name: frame[users.exposure == k].reset_index(drop=True)
            for k, name in enumerate(self.exposures)
        }


def _require_distinct(exposures: dict[str, Resolved]) -> None:
    """Sharing combination products is fine. Lying wholly inside another leaves an arm nobody."""
    for (name, inner), (other, outer) in permutations(exposures.items(), 2):
        if inner.ids and set(inner.ids) <= set(outer.ids):
            raise ConceptError(
                f"exposures.{name}: all its concepts are also in exposures.{other}, so nobody "
                f"could start it alone. Check the ids, or add them to the exclude list of {other}."
            )
