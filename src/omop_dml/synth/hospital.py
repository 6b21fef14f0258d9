"""The patients' lives as CDM tables, and the true effects to compare estimates with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from omop_dml.cdm.tables import EVENT_TABLES
from omop_dml.errors import DataError
from omop_dml.spec.sources import SOURCES
from omop_dml.synth.histories import YEAR
from omop_dml.synth.patients import LOG_ODDS_RATIOS, Patients, make_patients
from omop_dml.synth.vocabulary import (
    DRUGS,
    FEMALE,
    GI_BLEED,
    MALE,
    MM_HG,
    NULL_OUTCOMES,
    SYSTOLIC,
    VERSION,
    Vocabulary,
    make_vocabulary,
)

MAX_PERSONS = 5_000_000
EHR = 32817  # the type concept of every record
FIRST_YEAR_DROPOUT = np.array([0.15, 0.30, 0.25, 0.10])  # by drug
SYSTOLIC_EFFECTS = np.array([0.0, 0.0, 4.0, -1.0])  # in mm Hg
_OUTCOMES = (GI_BLEED, *NULL_OUTCOMES)


@dataclass(frozen=True)
class Hospital:
    tables: dict[str, pd.DataFrame]
    _patients: Patients
    _eligible: np.ndarray

    def true_effects(self, target: str, outcome: int) -> dict[str, float]:
        """By estimand: a drug against methotrexate, for an outcome's concept id, over one year.

        The marginal ones are those of the example study's new users of the two drugs.
        """
        drug = list(DRUGS).index(target)
        if outcome == SYSTOLIC:
            return {"mean_difference": float(SYSTOLIC_EFFECTS[drug])}
        k = _OUTCOMES.index(outcome)
        theta = float(LOG_ODDS_RATIOS[drug]) if outcome == GI_BLEED else 0.0
        rows = self._eligible & np.isin(self._patients.drug, [0, drug])
        treated, untreated = (
            expit(self._patients.log_odds[k, rows] + t).mean() for t in (theta, 0)
        )
        return {
            "conditional_log_or": theta,
            "marginal_log_or": float(logit(treated) - logit(untreated)),
            "risk_difference": float(treated - untreated),
            "log_risk_ratio": float(np.log(treated / untreated)),
        }


def make_hospital(
    persons: int = 20_000, seed: int = 0, hidden_confounding: float = 0.0
) -> Hospital:
    """Invent a hospital's patients with psoriatic arthritis. The same seed gives the same one.

    `hidden_confounding` is the log odds, of the drug and of the events, per standard deviation of
    something that is never recorded.
    """
    if not (1 <= persons <= MAX_PERSONS and seed >= 0):
        raise DataError(
            f"persons must be from 1 to {MAX_PERSONS:,} and seed 0 or more; "
            f"got {persons} and {seed}."
        )
    if not 0 <= hidden_confounding <= 3:
        raise DataError(f"hidden_confounding must be from 0 to 3; got {hidden_confounding}.")
    # Spawned, so that no seed repeats the fixed streams of the vocabulary and the models.
    [rng], vocabulary = np.random.default_rng(seed).spawn(1), make_vocabulary()
    patients = make_patients(vocabulary, persons, rng, hidden_confounding)
    lives = _Lives(vocabulary, patients, rng)
    source = pd.DataFrame({"cdm_source_name": ["Synthetic hospital: every record is invented"]})
    source = source.assign(
        cdm_source_abbreviation="synthetic",
        cdm_holder="omop-dml",
        source_release_date=np.datetime64("2025-01-01"),
        cdm_release_date=np.datetime64("2025-01-01"),
        cdm_version="5.4",
        cdm_version_concept_id=0,
        vocabulary_version=VERSION,
    )
    tables = lives.tables() | vocabulary.tables | {"cdm_source": source}
    return Hospital(tables, patients, lives.eligible)


class _Lives:
    """Days count from each person's first prescription."""

    def __init__(
        self, vocabulary: Vocabulary, patients: Patients, rng: np.random.Generator
    ) -> None:
        self.vocabulary, self.patients, self.rng = vocabulary, patients, rng
        self.n = len(patients.age)
        self.records: dict[str, list[pd.DataFrame]] = {d: [] for d in (*EVENT_TABLES, "Visit")}
        self.index_date, self.first_day = (
            patients.histories.index_date,
            patients.histories.first_day,
        )
        self.eligible = (self.first_day <= -YEAR) & (patients.age >= 18)

        # Dropout differs by drug, but not by health. Death does, and also ends observation.
        leaving_rate = -np.log1p(-FIRST_YEAR_DROPOUT[patients.drug]) / YEAR
        dying_rate = 0.015 * np.exp(0.5 * np.clip(patients.frailty, -4, 4)) / YEAR
        leaves = np.minimum(rng.exponential(1 / leaving_rate), 3 * YEAR).astype(int)
        self.death_day = 1 + rng.exponential(1 / dying_rate).astype(int)
        self.last_day = np.minimum(leaves, self.death_day)

        self._add_background()
        for records in patients.histories.records:
            self._add(*records)
        self._add_indication_and_drugs()
        self._add_outcomes()
        self._add_blood_pressures()

    def _add(
        self,
        domain: str,
        who: np.ndarray,
        concept: np.ndarray | int,
        day: np.ndarray,
        further: dict[str, Any] | None = None,
    ) -> None:
        """What happens outside observation is not recorded."""
        seen = (day >= self.first_day[who]) & (day <= self.last_day[who])
        given = {"who": who, "concept": concept, "day": day}
        columns = {name: np.int32(values) for name, values in given.items()}
        self.records[domain].append(pd.DataFrame(columns | (further or {}))[seen])

    def _some(self, share: float) -> np.ndarray:
        return np.flatnonzero(self.rng.random(self.n) < share)

    def _past_day(self, who: np.ndarray) -> np.ndarray:
        return self.rng.integers(self.first_day[who], 1)

    def _add_background(self) -> None:
        codes, rng = self.vocabulary.codes, self.rng
        for domain in EVENT_TABLES:
            chosen = (codes.domain == domain).to_numpy()[self.patients.record_code]
            who = self.patients.record_person[chosen]
            concept = codes.concept_id.to_numpy()[self.patients.record_code[chosen]]
            self._add(domain, who, concept, self._past_day(who))
            again = rng.random(len(who)) < 0.15
            later = rng.integers(1, 2 * YEAR, again.sum())
            self._add(domain, who[again], rng.permutation(concept[again]), later)

    def _add_indication_and_drugs(self) -> None:
        rng, everyone, drug = self.rng, np.arange(self.n), self.patients.drug
        late = rng.random(self.n) < 0.03
        diagnosed = np.where(late, rng.integers(1, 200, self.n), self._past_day(everyone) // 4)
        self._add("Condition", everyone, rng.choice(self.vocabulary.indications, self.n), diagnosed)
        self.eligible &= ~late

        products = self.vocabulary.products[:, rng.integers(0, 3, self.n)]
        refills = rng.geometric(0.2, self.n)
        for k in range(12):
            who = np.flatnonzero(refills > k)
            self._add("Drug", who, products[drug[who], who], np.full(len(who), 30 * k))
        who = self._some(0.15)  # they add a second drug, a few of them on the first day
        day = np.where(rng.random(len(who)) < 0.05, 0, rng.integers(60, 2 * YEAR, len(who)))
        other = (drug[who] + rng.integers(1, len(DRUGS), len(who))) % len(DRUGS)
        self._add("Drug", who, products[other, who], day)
        self.eligible[who[day == 0]] = False

    def _add_outcomes(self) -> None:
        rng = self.rng
        for outcome, log_odds in zip(_OUTCOMES, self.patients.log_odds, strict=True):
            is_bleed = outcome == GI_BLEED
            risk = expit(log_odds + is_bleed * LOG_ODDS_RATIOS[self.patients.drug])
            draw = rng.random(self.n)
            # An event of the first year comes before death, so that the model's risk is exactly
            # the cumulative incidence with death competing.
            first, second = (
                np.flatnonzero(draw < risk),
                np.flatnonzero((risk <= draw) & (draw < 1.5 * risk)),
            )
            prior = self._some(0.01)
            who = np.concatenate([first, second, prior])
            day = np.concatenate(
                [
                    rng.integers(1, np.minimum(self.death_day[first], YEAR) + 1),
                    rng.integers(YEAR + 1, 2 * YEAR, len(second)),
                    self._past_day(prior),
                ]
            )
            forms = self.vocabulary.bleeds if is_bleed else [outcome]
            self._add("Condition", who, rng.choice(forms, len(who)), day)
            if is_bleed:
                self._add("Procedure", who, np.full(len(who), self.vocabulary.endoscopy), day + 1)

    def _add_blood_pressures(self) -> None:
        """The frail have higher ones. Those with a high one are likelier to be measured again."""
        rng, frailty = self.rng, np.clip(self.patients.frailty, -4, 4)
        usual = 130 + 6 * frailty + rng.normal(0, 9, self.n)
        before = usual + rng.normal(0, 6, self.n)
        after = usual + SYSTOLIC_EFFECTS[self.patients.drug] + rng.normal(0, 6, self.n)
        measured = rng.random(self.n) < 0.8
        again = rng.random(self.n) < expit(0.5 + np.where(measured, (before - 130) / 15, 0))
        visits = (measured, before, (-YEAR, 0)), (again, after, (30, YEAR))
        for chosen, value, days in visits:
            who = np.flatnonzero(chosen)
            day = rng.integers(*days, len(who), endpoint=True)
            unit = pd.array(np.full(len(who), MM_HG), "Int32")
            further = {"value_as_number": value[who].round(), "unit_concept_id": unit}
            self._add("Measurement", who, SYSTOLIC, day, further)

    def tables(self) -> dict[str, pd.DataFrame]:
        person_id = np.arange(1, self.n + 1)
        year = self.index_date.astype("datetime64[Y]").astype(int) + 1970
        end_date, died = self.index_date + self.last_day, self.last_day == self.death_day
        person = {
            "person_id": person_id,
            "gender_concept_id": np.where(self.patients.female, FEMALE, MALE),
            "year_of_birth": year - self.patients.age,
            "race_concept_id": self.patients.histories.race,
            "ethnicity_concept_id": self.patients.histories.ethnicity,
        }
        period = {
            "observation_period_id": person_id,
            "person_id": person_id,
            "observation_period_start_date": self.index_date + self.first_day,
            "observation_period_end_date": end_date,
            "period_type_concept_id": EHR,
        }
        death = {"person_id": person_id[died], "death_date": end_date[died]}
        tables = {"person": person, "observation_period": period, "death": death}
        frames = {name: pd.DataFrame(columns) for name, columns in tables.items()}
        return frames | {SOURCES[d].name: self._events(d) for d in list(self.records)}

    def _events(self, domain: str) -> pd.DataFrame:
        table = SOURCES[domain]
        found = pd.concat(self.records.pop(domain)).sort_values(
            "who", kind="stable", ignore_index=True
        )
        who, concept, day = (found.pop(name).to_numpy() for name in ("who", "concept", "day"))
        frame = pd.DataFrame(
            {
                f"{table.name}_id": np.arange(1, len(who) + 1, dtype=np.int32),
                "person_id": who + 1,
                table.concept: concept,
                table.start: (self.index_date[who] + day).astype("datetime64[s]"),
                table.concept.replace("concept_id", "type_concept_id"): np.int32(EHR),
                **found,
            }
        )
        if domain == "Visit":
            frame[table.end] = frame[table.start]
        if domain == "Drug":
            frame[table.end] = frame[table.start] + np.timedelta64(29, "D")
            frame["days_supply"] = np.int32(30)
        return frame
