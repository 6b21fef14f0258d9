"""Confounders that "ever had the code" does not show. Days count from the first prescription."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from omop_dml.synth import vocabulary as concepts

YEAR, MONTH = 365, 30
FIRST_INDEX_DATE, YEARS = np.datetime64("2005-01-01"), 17
UPHEAVAL = np.datetime64("2020-03-16"), np.datetime64("2021-01-01")
LOG_ODDS_PER_SD = 0.2  # of each confounder
MICROMOL_PER_MG, LOWEST_REPORTED = 88.4, 0.6


class Records(NamedTuple):
    domain: str
    who: np.ndarray
    concept: np.ndarray | int
    day: np.ndarray
    further: dict[str, Any] | None = None  # by column


@dataclass(frozen=True)
class Histories:
    index_date: np.ndarray
    first_day: np.ndarray  # of observation
    race: np.ndarray
    ethnicity: np.ndarray
    records: list[Records]
    score: np.ndarray  # what all this adds to the log odds of a bleed, and to frailty


def make_histories(n_codes: np.ndarray, rng: np.random.Generator) -> Histories:
    """`n_codes` counts each person's background codes."""
    n = len(n_codes)
    everyone, index_date = np.arange(n), FIRST_INDEX_DATE + rng.integers(0, YEARS * YEAR, n)
    is_new = rng.random(n) < 0.04
    first_day = -np.where(is_new, rng.integers(MONTH, YEAR, n), rng.integers(YEAR, 10 * YEAR, n))
    race = rng.choice(concepts.RACES, n, p=[0.7, 0.2, 0.1])
    ethnicity = rng.choice(concepts.ETHNICITIES, n, p=[0.85, 0.15])

    def records(domain: str, concept: Any, counts: np.ndarray, days: int, last: int = 0) -> Records:
        who = np.repeat(everyone, counts)
        return Records(domain, who, concept, rng.integers(-days, last, len(who), endpoint=True))

    flare, admitted, had_ulcer, old_flare = rng.random((4, n)) < [[0.2], [0.15], [0.3], [0.6]]
    pains, visits = (1 + rng.poisson(mean * rng.lognormal(0, 0.7, n)) for mean in (2, 4))
    creatinine = rng.lognormal(0, 0.3, n)
    past_event = pd.array(np.where(had_ulcer, concepts.ULCER, concepts.FRACTURE), "Int32")
    found = [
        records("Condition", concepts.FLARE, flare, MONTH),
        records("Condition", concepts.FLARE, old_flare, YEAR, -2 * MONTH),
        records("Condition", concepts.JOINT_PAIN, pains, YEAR),
        records("Visit", concepts.ADMISSION, admitted, YEAR),
        records("Visit", concepts.CLINIC_VISIT, visits, YEAR),
        Records(
            "Observation",
            everyone,
            concepts.HISTORY_OF,
            rng.integers(first_day, 1),
            {"value_as_concept_id": past_event},
        ),
        _creatinines(rng.lognormal(0, 0.3, n), rng.integers(-YEAR, -3 * MONTH, n), rng),
        _creatinines(creatinine, rng.integers(-3 * MONTH, 1, n), rng),
    ]
    confounders = [
        *(flare, admitted, had_ulcer, np.log(pains), np.log(visits), np.log(-first_day)),
        np.log(np.maximum(creatinine, LOWEST_REPORTED)),
        (race == concepts.RACES[1]) * 1.0 + (ethnicity == concepts.ETHNICITIES[1]),
        (index_date >= UPHEAVAL[0]) & (index_date < UPHEAVAL[1]),
        old_flare & had_ulcer,  # a product
        abs(standardised(np.log1p(n_codes))),  # the seldom seen are at risk too
    ]
    score = LOG_ODDS_PER_SD * np.sum([standardised(1.0 * x) for x in confounders], axis=0)
    return Histories(index_date, first_day, race, ethnicity, found, score)


def _creatinines(mg_per_dl: np.ndarray, day: np.ndarray, rng: np.random.Generator) -> Records:
    """From two laboratories, with two units."""
    n = len(day)
    is_molar, is_low = rng.random(n) < 0.4, mg_per_dl < LOWEST_REPORTED
    value = np.maximum(mg_per_dl, LOWEST_REPORTED)
    unit = np.where(is_molar, concepts.MICROMOL_PER_L, concepts.MG_PER_DL)
    further = {
        "value_as_number": np.where(is_molar, (value * MICROMOL_PER_MG).round(), value.round(2)),
        "unit_concept_id": pd.array(unit, "Int32"),
        "operator_concept_id": pd.array(np.where(is_low, concepts.LESS_THAN, np.nan), "Int32"),
    }
    return Records("Measurement", np.arange(n), concepts.CREATININE, day, further)


def standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)
