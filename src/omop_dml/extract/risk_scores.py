"""Comorbidity scores, with the concepts and points of FeatureExtraction (Apache 2.0)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from omop_dml.backends.base import Cdm
from omop_dml.extract import frailty
from omop_dml.queries import vocabulary
from omop_dml.spec.concepts import SEXES


class Category(NamedTuple):
    points: int
    ancestors: Sequence[int]
    alone: Sequence[int] = ()  # without their descendants
    without: Sequence[int] = ()


_HEART_FAILURE, _DIABETES, _STROKE = [316139], [201820], [381591, 434056]
_CATEGORIES = {
    "CharlsonIndex": [
        Category(1, [4329847]),  # myocardial infarction
        Category(1, _HEART_FAILURE),
        Category(1, [321052]),  # peripheral vascular disease
        Category(1, _STROKE),
        Category(1, [4182210]),  # dementia
        Category(1, [4063381]),  # chronic lung disease
        Category(1, [80800, 80809, 134442, 255348, 256197, 257628]),  # rheumatic disease
        Category(1, [4247120]),  # peptic ulcer
        Category(1, [4064161, 4212540]),  # mild liver disease
        Category(1, _DIABETES),
        Category(2, [442793, 443767]),  # its complications
        Category(2, [192606, 374022]),  # paraplegia and hemiplegia
        Category(2, [4030518]),  # kidney disease
        Category(2, [443392]),  # cancer
        Category(3, [24966, 192680, 4029488, 4245975]),  # severe liver disease
        Category(6, [432851]),  # metastases
        Category(6, [439727]),  # AIDS
    ],
    "Chads2": [
        Category(1, _HEART_FAILURE),
        Category(1, [316866]),  # hypertension
        Category(1, _DIABETES),
        Category(2, _STROKE),
    ],
    "Chads2Vasc": [
        Category(1, [*_HEART_FAILURE, 314378], alone=[318773, 321319]),
        Category(1, [201313, 320128, 442604], without=[197930]),  # hypertension
        Category(
            1, [*_DIABETES, 442793], without=[193323, 195771, 376112, 376979, 4058243, 4174977]
        ),
        Category(2, [312337, 373503, 375557, 376714, 433505, 434656, 4043731, 4108356, 4110192]),
        Category(  # vascular disease
            1,
            [
                *(134380, 194393, 196438, 200138, 312327, 312939, 314962, 315288, 317003),
                *(317309, 319047, 321596, 4313767, 40486130, 43020432),
            ],
            alone=[134057, 314659, 317305, 321886, 321887, 437312],
        ),
    ],
}
# For each complication of diabetes, the ICD-9-CM codes worth one point, and those worth two.
# A code that ends in * stands for all that begin so.
_DCSI = {
    "eye": ("250.5* 362.01 362.1 362.53 362.81 362.82 362.83", "361* 362.02 369* 379.23"),
    "kidney": ("250.4 580* 581* 582* 583*", "585* 586* 593.9*"),
    "nerve": (
        "250.6* 337.0* 337.1* 354.* 355* 356.9* 357.2* 358.1* 458.0* 536.3* 564.5* 596.54 713.5* "
        "951.0* 951.1* 951.3*",
        "",
    ),
    "brain": ("435*", "431* 433* 434* 436*"),
    "heart": (
        "411* 413* 414* 429.2* 440*",
        "410* 412* 427.1* 427.3* 427.4* 427.5* 428* 440.23 440.24 441*",
    ),
    "limb": ("250.7* 442.3* 443.81 443.9* 892.1*", "040.0* 444.22 707.1* 785.4*"),
    "metabolism": ("", "250.1* 250.2* 250.3*"),
}
SCORE_NAMES = {
    "CharlsonIndex": "Charlson index - Romano adaptation",
    "Dcsi": "Diabetes Comorbidity Severity Index (DCSI)",
    "Chads2": "CHADS2",
    "Chads2Vasc": "CHADS2VASc",
    "Hfrs": "Hospital Frailty Risk Score (hfrs)",
}
Points = list[tuple[int, list[int]]]  # so many points for having any of these concepts


def find_points(cdm: Cdm, name: str) -> Points:
    if name == "Dcsi":
        return _dcsi_points(cdm)
    if name == "Hfrs":
        return _frailty_points(cdm)
    categories = _CATEGORIES[name]
    roots = [root for category in categories for root in (*category.ancestors, *category.without)]
    above, below = cdm.fetch_integers(vocabulary.lineage(cdm.layout, roots))

    def under(ancestors: Sequence[int]) -> set[int]:
        return set(below[np.isin(above, ancestors)].tolist())

    return [
        (c.points, sorted(under(c.ancestors).union(c.alone) - under(c.without))) for c in categories
    ]


def _dcsi_points(cdm: Cdm) -> Points:
    """A point for any complication of a kind, and another for a severe one."""
    stems = sorted({code[:3] for levels in _DCSI.values() for code in " ".join(levels).split()})
    mapped = cdm.fetch(vocabulary.mapped_from(cdm.layout, "ICD9CM", stems))
    points = []
    for mild, severe in _DCSI.values():
        for codes in f"{mild} {severe}".split(), severe.split():
            beginnings = tuple(code.rstrip("*") for code in codes if code.endswith("*"))
            found = mapped.concept_code.isin(codes) | mapped.concept_code.str.startswith(beginnings)
            points.append((1, sorted(set(mapped.concept_id[found].tolist()))))
    return points


def _frailty_points(cdm: Cdm) -> Points:
    """In tenths. Only the concepts that a category's codes map to count, and no descendants."""
    mapped = cdm.fetch(vocabulary.mapped_from(cdm.layout, "ICD10", sorted(frailty.TENTHS)))
    categories = np.array([code[:3] for code in mapped.concept_code], str)
    return [
        (tenths, sorted(set(mapped.concept_id[categories == category].tolist())))
        for category, tenths in frailty.TENTHS.items()
    ]


def score(
    name: str,
    points: Points,
    recorded: sp.csc_array,
    concepts: np.ndarray,
    age: np.ndarray,
    sex: np.ndarray,
) -> np.ndarray:
    total = np.zeros(len(age))
    for worth, ids in points:
        total += worth * (recorded[:, np.isin(concepts, ids)].sum(axis=1) > 0)
    if name.startswith("Chads2"):
        total += age >= 75
    if name == "Chads2Vasc":
        total += 1 * (age >= 65) + (sex == SEXES["female"])
    return total / 10 if name == "Hfrs" else total
