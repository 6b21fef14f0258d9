"""Products that hold a study drug and something else."""

import numpy as np
import pandas as pd
import pytest
import support as s
from support import ALPHA, ALPHA_TABLET, ALPHA_VITAMIN_TABLET, BETA, VITAMIN

import omop_dml as od

VITAMINS, BETA_VITAMIN_TABLET, ALPHA_GAMMA_TABLET = 16, 121, 114


def hospital(*groups):
    """Each group is a product, its number of users, and how many in twenty of them bleed."""
    people = s.People()
    users = [(product, k % 20 < bleeds) for product, n, bleeds in groups for k in range(n)]
    for person, (product, bleeds) in enumerate(users):
        people.add(person, (ALPHA, 0), *[(s.BLEED, 30)] * bleeds)
        people.rows["drug_exposure"][-1]["drug_concept_id"] = product
    added = pd.DataFrame(
        {
            "concept_id": [VITAMINS, BETA_VITAMIN_TABLET, ALPHA_GAMMA_TABLET],
            "concept_name": ["Vitamins", "Beta and vitamin tablet", "Alpha and gamma tablet"],
            "domain_id": "Drug",
            "vocabulary_id": ["ATC", "RxNorm", "RxNorm"],
            "concept_class_id": ["ATC 3rd", "Clinical Drug", "Clinical Drug"],
            "standard_concept": ["C", "S", "S"],
        }
    )
    above = {
        VITAMIN: [VITAMINS],
        ALPHA_VITAMIN_TABLET: [VITAMINS],
        BETA_VITAMIN_TABLET: [BETA_VITAMIN_TABLET, BETA, VITAMIN, VITAMINS, s.CLASS],
        ALPHA_GAMMA_TABLET: [ALPHA_GAMMA_TABLET, ALPHA, s.GAMMA, s.CLASS],
    }
    tables = people.tables
    links = [(up, concept) for concept in above for up in above[concept]]
    links = pd.DataFrame(links, columns=list(tables["concept_ancestor"]))
    tables["concept"] = pd.concat([tables["concept"], added])
    tables["concept_ancestor"] = pd.concat([tables["concept_ancestor"], links])
    return tables


def drugs_among_covariates(results):
    ids = results.balance.covariate_id
    return set(ids[np.isin(ids % 1000, [301, 409])] // 1000)


CONFOUNDED = (
    (ALPHA_VITAMIN_TABLET, 500, 6),
    (ALPHA_TABLET, 500, 1),
    (BETA_VITAMIN_TABLET, 160, 6),
    (BETA, 840, 1),
)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"covariates": {"exclude": [ALPHA, BETA]}},
        {
            "exposures": {
                "alpha": {"concepts": [ALPHA_TABLET, ALPHA_VITAMIN_TABLET]},
                "beta": {"concepts": BETA},
            }
        },
    ],
    ids=["ingredients", "excluded again", "products"],
)
def test_the_other_ingredient_is_adjusted_for(database, changes):
    """It alone raises the risk."""
    study = s.study(methods=["offset_dml", "aipw", "crude"], **changes)
    results = od.run_study(database(hospital(*CONFOUNDED)), study)
    estimates = results.estimates.groupby("method").estimate.first()
    assert estimates["crude"] > 0.7
    assert estimates[["offset_dml", "aipw"]].abs().max() < 0.05
    assert drugs_among_covariates(results) == {VITAMIN, VITAMINS}


@pytest.mark.parametrize(
    ("on_alpha", "changes", "counted"),
    [
        ([(ALPHA_VITAMIN_TABLET, 195, 3), (ALPHA_TABLET, 5, 3)], {}, set()),
        ([(ALPHA_VITAMIN_TABLET, 120, 3), (ALPHA_GAMMA_TABLET, 80, 3)], {}, set()),
        ([(ALPHA_GAMMA_TABLET, 20, 3), (ALPHA_TABLET, 180, 3)], {}, {s.GAMMA}),
        (
            [(ALPHA_VITAMIN_TABLET, 120, 3), (ALPHA, 80, 3)],
            {"covariates": {"exclude": VITAMIN}},
            set(),
        ),
    ],
    ids=["always with one", "always with one of two", "seldom with one", "excluded"],
)
def test_what_is_part_of_the_treatment_gives_nothing_away(on_alpha, changes, counted):
    results = s.results_of(hospital(*on_alpha, (BETA, 200, 3)), s.study(**changes))
    assert set(results.estimates.status) == {"ok"}
    assert drugs_among_covariates(results) == counted


def test_products_of_two_drugs_count_as_their_ingredients_do():
    tables = hospital((s.BYSTANDER_TABLET, 400, 1), *CONFOUNDED)
    lists = [ALPHA, s.BYSTANDER], [ALPHA_TABLET, ALPHA_VITAMIN_TABLET, s.BYSTANDER_TABLET]
    exposures = ({"alpha": {"concepts": ids}, "beta": {"concepts": BETA}} for ids in lists)
    first, second = (
        s.results_of(tables, s.study(exposures=own, methods=["aipw"])) for own in exposures
    )
    assert first.estimates.equals(second.estimates)
    assert abs(first.estimates.estimate[0]) < 0.05


@pytest.mark.parametrize(
    ("target", "comparator", "taken", "exclude"),
    [
        ([s.GAMMA, ALPHA_TABLET], {"concepts": BETA}, [s.GAMMA, ALPHA_TABLET, BETA], []),
        (
            [s.GAMMA, ALPHA_VITAMIN_TABLET],
            {"concepts": BETA},
            [s.GAMMA, ALPHA_VITAMIN_TABLET, BETA],
            [],
        ),
        (
            [ALPHA_VITAMIN_TABLET],
            {"concepts": ALPHA, "exclude": ALPHA_VITAMIN_TABLET},
            [ALPHA_VITAMIN_TABLET, ALPHA_TABLET],
            [],
        ),
        (
            [ALPHA],
            {"concepts": BETA},
            [ALPHA_VITAMIN_TABLET, ALPHA_TABLET, BETA],
            [ALPHA_VITAMIN_TABLET],
        ),
    ],
    ids=["a plain product", "a combination by name", "against its own drug", "an excluded product"],
)
def test_no_study_drug_returns_as_another_ingredient(target, comparator, taken, exclude):
    exposures = {"alpha": {"concepts": target}, "beta": comparator}
    study = s.study(exposures=exposures, covariates={"exclude": exclude})
    results = s.results_of(hospital(*((product, 100, 3) for product in taken)), study)
    assert set(results.estimates.status) == {"ok"}
    assert drugs_among_covariates(results) == set()


def test_an_ingredient_that_cannot_be_adjusted_for_is_named():
    tables = hospital((ALPHA_VITAMIN_TABLET, 120, 6), (ALPHA, 80, 1), (BETA, 200, 1))
    row = s.results_of(tables, s.study(methods=["iptw"])).estimates.iloc[0]
    assert row.status == "covariate_predicts_treatment"
    assert "(concept 15) in 120 of 200 on alpha and 0 of 200" in row.detail
