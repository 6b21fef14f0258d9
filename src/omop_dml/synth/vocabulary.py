"""The hospital's vocabulary: a few real concepts for the study, and invented ones around them.

It is the same for every seed, so that several synthetic hospitals can form a network.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np
import pandas as pd

from omop_dml.spec.concepts import Domain

# The ingredient's concept id, its RxNorm code and its SNOMED code.
DRUGS = {
    "methotrexate": (1305058, "6851", "387381009"),
    "sulfasalazine": (964339, "9524", "387248006"),
    "leflunomide": (1101898, "27169", "386981009"),
    "hydroxychloroquine": (1777087, "5521", "373540008"),
}
_DISEASES = {
    40319772: ("Psoriatic arthritis", "156370009"),
    81931: ("Psoriasis with arthropathy", "33339001"),
    192671: ("Gastrointestinal hemorrhage", "74474003"),
}
GI_BLEED, ENGLISH = 192671, 4180186
_SYNONYMS = ["GI bleeding", "Gastrointestinal bleeding", "GI haemorrhage"]  # of that
NULL_OUTCOMES = tuple(range(2_000_900_001, 2_000_900_051))
SYSTOLIC, MM_HG = 3004249, 8876
CREATININE, MG_PER_DL, MICROMOL_PER_L, LESS_THAN = 3016723, 8840, 8749, 4171756
ADMISSION, CLINIC_VISIT, HISTORY_OF = 9201, 9202, 1340204
MALE, FEMALE = 8507, 8532
FLARE, JOINT_PAIN, ULCER, FRACTURE, *_GROUPS = range(2_000_800_001, 2_000_800_010)
RACES, ETHNICITIES = _GROUPS[:3], _GROUPS[3:]
VERSION = "omop-dml synthetic 2"

N_CLUSTERS = 60
_CODES_PER_DOMAIN: dict[Domain, int] = {
    "Condition": 2400,
    "Drug": 1200,
    "Procedure": 600,
    "Measurement": 400,
    "Observation": 300,
    "Device": 100,
}
_FIRST_INVENTED_ID = 2_000_000_001  # OMOP leaves ids above two billion to each site


@dataclass(frozen=True)
class Vocabulary:
    codes: pd.DataFrame  # the background codes: concept_id, domain, cluster, prevalence
    products: np.ndarray  # [drug, product]: what is prescribed
    indications: np.ndarray
    bleeds: np.ndarray
    endoscopy: int  # follows a bleed, so it would betray a lookback that runs past day 0
    tables: dict[str, pd.DataFrame]


class _Builder:
    def __init__(self) -> None:
        self.concepts: list[tuple[int, str, str, str, str, str | None, str]] = []
        self.lineage: dict[int, list[int]] = {}  # each concept, then its ancestors upwards
        self.mappings: list[tuple[int, int]] = []
        self._ids = count(_FIRST_INVENTED_ID)

    def add(
        self,
        name: str,
        domain: str,
        kind: str,
        parent: int | None = None,
        *,
        concept_id: int | None = None,
        code: str | None = None,
        standard: str | None = "S",
    ) -> int:
        concept_id = concept_id or next(self._ids)
        vocabulary, _, code = (code or f"Invented:X{concept_id}").partition(":")
        self.concepts.append((concept_id, name, domain, vocabulary, kind, standard, code))
        if standard:
            self.lineage[concept_id] = [concept_id, *(self.lineage[parent] if parent else [])]
        return concept_id

    def tables(self) -> dict[str, pd.DataFrame]:
        valid = {
            "valid_start_date": np.datetime64("1970-01-01"),
            "valid_end_date": np.datetime64("2099-12-31"),
        }
        described = "concept_id concept_name domain_id vocabulary_id concept_class_id"
        ancestry = [(up, c, k, k) for c, line in self.lineage.items() for k, up in enumerate(line)]
        related = "ancestor_concept_id descendant_concept_id"
        levels = "min_levels_of_separation max_levels_of_separation"
        return {
            "concept": pd.DataFrame(
                self.concepts, columns=f"{described} standard_concept concept_code".split()
            ).assign(**valid),
            "concept_ancestor": pd.DataFrame(ancestry, columns=f"{related} {levels}".split()),
            "concept_relationship": pd.DataFrame(
                self.mappings, columns=["concept_id_1", "concept_id_2"]
            ).assign(relationship_id="Maps to", **valid),
            "concept_synonym": pd.DataFrame(
                {"concept_id": GI_BLEED, "concept_synonym_name": _SYNONYMS}
            ).assign(language_concept_id=ENGLISH),
            "vocabulary": pd.DataFrame({"vocabulary_id": ["None"]}).assign(
                vocabulary_name="Invented vocabulary",
                vocabulary_version=VERSION,
                vocabulary_concept_id=0,
            ),
        }


def make_vocabulary() -> Vocabulary:
    builder = _Builder()
    add = builder.add
    for concept_id, name in (MALE, "MALE"), (FEMALE, "FEMALE"):
        add(name, "Gender", "Gender", concept_id=concept_id, code=f"Gender:{name[0]}")

    drug_class = add("Invented antirheumatic class", "Drug", "Class", standard="C")
    products = []
    for name, (concept_id, rxnorm, snomed) in DRUGS.items():
        add(name, "Drug", "Ingredient", drug_class, concept_id=concept_id, code=f"RxNorm:{rxnorm}")
        substance = add(name.title(), "Drug", "Substance", code=f"SNOMED:{snomed}", standard=None)
        builder.mappings.append((substance, concept_id))
        products.append([add(f"{name} product {k}", "Drug", "Product", concept_id) for k in "ABC"])

    finding = "Condition", "Clinical Finding"
    forms = []
    for concept_id, (name, snomed) in _DISEASES.items():
        add(name, *finding, concept_id=concept_id, code=f"SNOMED:{snomed}")
        forms.append([concept_id, add(f"{name}, invented form", *finding, concept_id)])
    for k, concept_id in enumerate(NULL_OUTCOMES, 1):
        add(f"Invented null outcome {k}", *finding, concept_id=concept_id)
    pressure = "Systolic blood pressure", "Measurement", "Clinical Observation"
    add(*pressure, concept_id=SYSTOLIC, code="LOINC:8480-6")
    add("millimeter mercury column", "Unit", "Unit", concept_id=MM_HG, code="UCUM:mm[Hg]")
    endoscopy = add("Invented endoscopy", "Procedure", "Procedure")

    codes = _background(builder, np.random.default_rng(0))
    _add_details(builder)
    indications, bleeds = np.ravel(forms[:2]), np.array(forms[2])
    return Vocabulary(codes, np.array(products), indications, bleeds, endoscopy, builder.tables())


def _add_details(builder: _Builder) -> None:
    add = builder.add
    add(
        "Creatinine in serum or plasma",
        "Measurement",
        "Lab Test",
        concept_id=CREATININE,
        code="LOINC:2160-0",
    )
    add("milligram per deciliter", "Unit", "Unit", concept_id=MG_PER_DL, code="UCUM:mg/dL")
    add("micromole per liter", "Unit", "Unit", concept_id=MICROMOL_PER_L, code="UCUM:umol/L")
    add(
        "<", "Meas Value Operator", "Qualifier Value", concept_id=LESS_THAN, code="SNOMED:276139006"
    )
    add("Inpatient Visit", "Visit", "Visit", concept_id=ADMISSION, code="Visit:IP")
    add("Outpatient Visit", "Visit", "Visit", concept_id=CLINIC_VISIT, code="Visit:OP")
    add("History of event", "Observation", "Clinical Finding", concept_id=HISTORY_OF)
    named = {FLARE: "flare", JOINT_PAIN: "joint pain", ULCER: "ulcer", FRACTURE: "fracture"}
    for concept_id, name in named.items():
        add(f"Invented {name}", "Condition", "Clinical Finding", concept_id=concept_id)
    for kind, ids in ("Race", RACES), ("Ethnicity", ETHNICITIES):
        for k, concept_id in enumerate(ids, 1):
            add(f"Invented {kind.lower()} {k}", kind, kind, concept_id=concept_id)


def _background(builder: _Builder, rng: np.random.Generator) -> pd.DataFrame:
    """Three levels: a chapter for each cluster of illness, families, and the codes on record."""
    rows = []
    for domain, n_codes in _CODES_PER_DOMAIN.items():
        noun = domain.lower()
        chapters = [
            builder.add(f"Invented {noun} chapter {k + 1}", domain, "Class", standard="C")
            for k in range(N_CLUSTERS)
        ]
        for k in range(n_codes):
            if k == 0 or rng.random() < 1 / 6:
                cluster = int(rng.integers(N_CLUSTERS))
                kind = "Ingredient" if domain == "Drug" else "Family"
                family = builder.add(
                    f"Invented {noun} family {k + 1}", domain, kind, chapters[cluster]
                )
            code = builder.add(f"Invented {noun} {k + 1}", domain, "Code", family)
            rows.append((code, domain, cluster))
    # As in the paper's cohort, 78% of the codes are under 1% and 95% are under 5%.
    quantiles, prevalences = [0, 0.78, 0.95, 0.995, 1], np.log([0.001, 0.01, 0.05, 0.25, 0.6])
    prevalence = np.exp(np.interp(rng.random(len(rows)), quantiles, prevalences))
    return pd.DataFrame(rows, columns=["concept_id", "domain", "cluster"]).assign(
        prevalence=prevalence
    )
