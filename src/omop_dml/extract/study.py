"""Reading all that a study needs. `run`, `plasmode`, `check`, `cohort` and `sql` all start here."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd

from omop_dml.backends.base import Cdm
from omop_dml.errors import Place
from omop_dml.extract import immortal_time
from omop_dml.extract.batches import CohortRows
from omop_dml.extract.concepts import Resolved
from omop_dml.extract.contacts import read_contacts
from omop_dml.extract.entries import follow_steps, read_entries
from omop_dml.extract.history import read_history
from omop_dml.extract.placeholders import read_end_of_data
from omop_dml.extract.population import (
    HAS_INDICATION,
    IN_NESTING,
    NewUsers,
    age_at_index,
    find_new_users,
    selecting,
)
from omop_dml.extract.record_days import DAY_AFTER_INDEX, RecordDays, Source, read_record_days
from omop_dml.extract.sexes import with_standard_sexes
from omop_dml.extract.study_concepts import StudyConcepts
from omop_dml.extract.study_data import Starts, StudyCohorts, StudyData
from omop_dml.extract.study_notes import (
    notes_on_database,
    notes_on_own_settings,
    notes_on_populations,
)
from omop_dml.extract.study_population import populations
from omop_dml.extract.subgroups import memberships, person_columns
from omop_dml.extract.treatment import Treatments
from omop_dml.extract.values import ValueRecords, read_values
from omop_dml.notes import log_notes
from omop_dml.queries import study as queries
from omop_dml.queries import vocabulary
from omop_dml.spec.study import Study
from omop_dml.stats.threads import thread_count

MIN_DEATHS_LISTED, MIN_SHARE_LISTED = 5, 0.8
Progress = Callable[[str, int, int], None]  # a stage, its steps done, and its steps in all


def no_progress(stage: str, done: int, total: int) -> None:
    """For a caller who shows none."""


def extract_study(
    cdm: Cdm, study: Study, *, n_jobs: int | None = -1, progress: Progress | None = None
) -> StudyData:
    """Read the persons, outcomes and covariates of all the study's pairs and analyses at once.

    It only reads. `fit_study` takes the result, and needs no database.
    """
    with cdm.limited_to(thread_count(n_jobs)):
        data = read_study(cdm, study, progress or no_progress)
    log_notes(data.notes)
    return data


def read_study(cdm: Cdm, study: Study, progress: Progress = no_progress) -> StudyData:
    return cdm.consistently(partial(_read_study, cdm, study, progress))


def _read_study(cdm: Cdm, study: Study, progress: Progress) -> StudyData:
    progress("Cohorts", 0, 1)
    reader = CohortReader(cdm, study)
    progress("Cohorts", 1, 1)
    progress("Covariates", 0, 1)
    exclusions = reader.concepts.exclusions()
    rows, history_row = reader.rows.distinct()
    settings = [analysis.covariates for analysis in study.every_analysis.values()]
    study_drugs = np.concatenate(list(exclusions.exposures.values())).tolist()
    history, notes = read_history(reader.cdm, rows, settings, study_drugs)
    [(version,)] = cdm.fetch_rows(vocabulary.version(cdm.layout))
    progress("Covariates", 1, 1)
    return StudyData(
        reader.cohorts, history, history_row, exclusions, (*reader.notes, *notes), version
    )


class CohortReader:
    """Reads all but the covariates, into `cohorts`. Only `rows` has the persons' ids."""

    def __init__(self, cdm: Cdm, study: Study) -> None:
        if not cdm.is_dry_run:
            immortal_time.refuse_definitions(study)
        cdm, on_sexes = with_standard_sexes(cdm)
        self.cdm, self.study = cdm, study
        self.concepts = StudyConcepts(cdm, study)
        self.notes = [*self.concepts.notes, *notes_on_own_settings(study), *notes_on_database(cdm)]
        self.notes += [*on_sexes, *immortal_time.notes_on_protocol(study)]
        self._analyses = list(study.every_analysis.values())
        self._windows = [window for one in self._analyses for window in study.windows(one)]
        # By name, so that the order of a file's keys cannot change that of the rows.
        self._exposures = {
            name: self.concepts.source(Place.at("exposures", name))
            for name in sorted(study.compared_exposures)
        }

        frame, new_users = self._new_users(self._candidates())
        self.rows = _cohort_rows(frame)
        starts = Starts(
            exposures=list(self._exposures),
            exposure=frame.exposure.cat.codes.to_numpy(np.int64),
            index_date=self.rows.index_date,
            age=age_at_index(frame).to_numpy(float, na_value=np.nan),
            observed_until=frame.days_after.to_numpy(float),
            death_day=frame.death_day.to_numpy(float, na_value=np.inf),
            person=pd.factorize(frame.person_id)[0] if study.reads_every_entry else None,
            observed_since=-frame.days_before.to_numpy(float),
        )
        has_horizon = all(window.horizon_days is not None for window in self._windows)
        end_of_data = read_end_of_data(cdm, starts.index_date, starts.observed_until, has_horizon)
        outcome_days, histories = self._record_days(starts)
        self.cohorts = StudyCohorts(
            study=study,
            concepts=self.concepts.listed(),
            starts=starts,
            new_users=self._with_later_switches(new_users, starts),
            end_of_data=end_of_data,
            treated_until=self._treated_until(starts),
            outcome_days=outcome_days,
            values=dict(self._values()),
            subgroups=memberships(cdm, frame, study.subgroups, histories),
            contacts=read_contacts(
                cdm,
                self.rows,
                frame.exposure,
                starts.observed_until,
                starts.death_day,
                self._windows,
            ),
        )
        immortal_time.refuse_stored_cohorts(self.cohorts)
        self.notes = list(dict.fromkeys([*self.notes, *notes_on_populations(self.cohorts)]))

    def _candidates(self) -> pd.DataFrame:
        traits = person_columns(self.study.subgroups)
        if self.study.reads_every_entry:
            frame = read_entries(self.cdm, [*self._exposures.values()], traits)
        else:
            frame = self._first_exposures(traits)
        names = pd.Categorical.from_codes(frame.exposure.to_numpy(int), list(self._exposures))
        return frame.assign(exposure=names)

    def _first_exposures(self, traits: list[str]) -> pd.DataFrame:
        dated: list[queries.Dated] = []
        for number, source in enumerate(self._exposures.values()):
            if isinstance(source, Resolved):
                dated.append(source.members)
                continue
            first = source.drop_duplicates("subject_id")
            columns = first.subject_id.to_numpy(), first.cohort_start_date.to_numpy()
            dated.append(queries.cohort_starts(f"exposure_{number}", *columns))
        frame = self.cdm.fetch(queries.first_exposures(self.cdm.layout, dated, traits))
        return frame.sort_values(["person_id", "index_date", "exposure"], ignore_index=True)

    def _new_users(self, candidates: pd.DataFrame) -> tuple[pd.DataFrame, list[NewUsers]]:
        """The starts that some population admits, and each population's positions among those."""
        met, found = self._requirements_met(_cohort_rows(candidates)), []
        for group in self.study.groups:
            places = {HAS_INDICATION: Place.at("indication"), IN_NESTING: group.place("nesting")}
            requirements = {text: met[place] for text, place in places.items() if place in met}
            rules = (selecting(analysis.population_of(group.listed)) for analysis in self._analyses)
            for one in dict.fromkeys(rules):
                find = follow_steps if one.steps else find_new_users
                found.append(find(candidates, group, one, requirements))
        kept = np.unique(np.concatenate([users.starts for users in found]))
        found = [replace(users, starts=np.searchsorted(kept, users.starts)) for users in found]
        return candidates.iloc[kept].reset_index(drop=True), found

    def _requirements_met(self, rows: CohortRows) -> dict[Place, np.ndarray]:
        """An indication must have begun by the index day, and a nesting cohort must cover it."""
        places = [Place.at("indication"), *(group.place("nesting") for group in self.study.groups)]
        met, sources = {}, {}
        for place in (place for place in places if place in self.concepts.sets):
            source = self.concepts.source(place)
            if place.section == "indication" or isinstance(source, Resolved):
                sources[place] = source
                continue
            spans = rows.days_to(source)
            covered = spans.row[(spans.start <= 0) & ~(spans.end < 0)]
            met[place] = np.bincount(covered, minlength=len(rows)) > 0
        # Not in batches: few of the exposed may have it, and an index on the concept finds those.
        days = read_record_days(self.cdm, rows, sources, [DAY_AFTER_INDEX], batched=False)
        return met | {place: found.any_before(DAY_AFTER_INDEX) for place, found in days.items()}

    def _record_days(self, starts: Starts) -> tuple[dict[str, RecordDays], dict[str, RecordDays]]:
        """Of the outcomes that are events, and of the subgroups' histories."""
        study, outcomes = self.study, self.study.all_outcomes
        events = {n: place for n, place in study.outcome_places.items() if not outcomes[n].value}
        histories = {n: Place.at("subgroups", n) for n, s in study.subgroups.items() if s.history}
        places = [*events.values(), *histories.values()]
        sources = {place: self.concepts.source(place) for place in places}
        cuts = {window.start_day for window in self._windows}
        has_one_anchor = all(window.anchor == "index" for window in self._windows)
        days = read_record_days(self.cdm, self.rows, sources, cuts if has_one_anchor else None)
        died = np.flatnonzero(np.isfinite(starts.death_day))
        for name, place in events.items():
            is_stored = outcomes[name].cohort_table and _lists_deaths(days[place], starts)
            if is_stored or self.concepts.includes_death(place):
                own = (
                    died[starts.death_day[died] > starts.observed_until[died]]
                    if is_stored
                    else died
                )
                days[place] = days[place].joined(own, starts.death_day[own])
            if outcomes[name].first_only:
                days[place] = days[place].firsts()
        return (
            {name: days[place] for name, place in events.items()},
            {name: days[place] for name, place in histories.items()},
        )

    def _with_later_switches(self, new_users: list[NewUsers], starts: Starts) -> list[NewUsers]:
        """The other exposure's first start does not show every switch. That start may lie before
        the index, and a cohort of new users admits no switcher.
        """
        exposures, groups = self.study.exposures, self.study.groups
        is_plain = all(users.rules.in_both_arms != "keep_all" for users in new_users) and not any(
            exposures[name].is_cohort for name in self._exposures
        )
        if is_plain or not any(window.ends_at_switch for window in self._windows):
            return new_users
        pairs = dict.fromkeys(p for group in groups for p in permutations(group.exposures, 2))
        sources: dict[str | tuple[str, str], Source] = {**self._exposures}  # type: ignore[dict-item]
        for own, other in (pair for pair in pairs if exposures[pair[1]].is_cohort):
            sources[own, other] = self.concepts.treatment(other, beside=own)
        days = read_record_days(self.cdm, self.rows, sources, [DAY_AFTER_INDEX])

        def with_switches(users: NewUsers) -> NewUsers:
            switch_day = np.full(len(self.rows), np.inf)
            for own, other in permutations(groups[users.group].exposures, 2):
                is_on = starts.exposure == starts.exposures.index(own)
                for key in days.keys() & {other, (own, other)}:
                    next_day = days[key].first_from(DAY_AFTER_INDEX)
                    switch_day[is_on] = np.minimum(switch_day, next_day)[is_on]
            return replace(users, switch_day=switch_day[users.starts])

        return list(map(with_switches, new_users))

    def _treated_until(self, starts: Starts) -> dict[int, np.ndarray]:
        kinds = {self.study.exposures[name].is_cohort for name in self._exposures}
        on_treatment = (window for window in self._windows if window.on_treatment)
        gaps = sorted({window.gap_and_grace(kind)[0] for window in on_treatment for kind in kinds})
        if not gaps:
            return {}
        treatments = Treatments(self.cdm, self.rows, starts.exposure, self._exposures)
        self.notes += treatments.notes
        return {gap: treatments.last_day(gap) for gap in gaps}

    def _values(self) -> Iterator[tuple[str, ValueRecords]]:
        for name, outcome in self.study.outcomes.items():
            if outcome.value:
                place, found = Place.at("outcomes", name), self.concepts.outcomes[name]
                windows = [analysis.follow_up_of(outcome) for analysis in self._analyses]
                yield name, read_values(self.cdm, self.rows, place, found, outcome.value, windows)

    def cohort_rows(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each arm's name and its new users, from the index to the end of follow-up."""
        for name, population in populations(self.cohorts):
            window, rows = population.analysis.follow_up, self.rows[population.starts]
            length = np.maximum(population.last_day(window, window.horizon_days), 0)
            frame = pd.DataFrame(
                {
                    "subject_id": rows.person_id,
                    "cohort_start_date": rows.index_date,
                    "cohort_end_date": rows.index_date + length.astype("timedelta64[D]"),
                }
            )
            for exposure in population.group.exposures:
                label = population.group.says(exposure)
                label = f"{name}: {label}" if self.study.names_analyses else label
                yield label, frame[population.is_on(exposure)].reset_index(drop=True)


def _lists_deaths(days: RecordDays, starts: Starts) -> bool:
    """Whether a stored cohort does. It then lacks those after observation, as ATLAS's all do."""
    is_observed = starts.death_day <= starts.observed_until
    is_listed = is_observed[days.row] & (days.day == starts.death_day[days.row])
    return bool(is_listed.sum() >= max(MIN_DEATHS_LISTED, MIN_SHARE_LISTED * is_observed.sum()))


def _cohort_rows(starts: pd.DataFrame) -> CohortRows:
    return CohortRows(
        starts.person_id.to_numpy(np.int64), starts.index_date.to_numpy("datetime64[D]")
    )
