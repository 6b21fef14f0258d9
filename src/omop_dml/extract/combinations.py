"""What else is in a product that holds a study drug. That may be a confounder."""

from typing import NamedTuple

import numpy as np

from omop_dml.extract.blocks import indicators
from omop_dml.extract.history import Indicators, SourceHistory

ALWAYS = 0.95  # of an arm: what so many take with the drug is part of the treatment


class StudyDrugs(NamedTuple):
    concepts: np.ndarray  # of all the exposures that are compared, with their descendants
    arms: list[np.ndarray]  # for each exposure, whether each row is on it
    excluded: np.ndarray  # the concepts under covariates.exclude


def other_ingredients(source: SourceHistory, recorded: Indicators, drugs: StudyDrugs) -> Indicators:
    """The source's concepts by the ingredients that each holds beside a study drug."""
    assert source.ingredients
    is_product, ingredients = np.isin(recorded.keys, drugs.concepts), source.ingredients.keys
    products = recorded.keys[is_product]
    holds = source.ingredients.matrix[np.searchsorted(source.concepts, products)]

    # An exposure may list products and not their ingredient. A plain one then says which that is.
    is_own = np.isin(ingredients, drugs.concepts) | (holds[holds.sum(axis=1) == 1].sum(axis=0) > 0)
    # To exclude a study drug again, as CohortMethod's users do, says nothing of its products.
    is_excluded = np.isin(ingredients, drugs.excluded)
    is_left_out = np.isin(products, drugs.excluded) & ~(holds @ (is_own & is_excluded))
    counts = (holds @ is_own) & ~is_left_out
    is_other = ~is_own & ~is_excluded
    others = holds[counts][:, is_other]
    taken = recorded.matrix[:, is_product][:, counts] @ others

    is_kept = np.ones(taken.shape[1], bool)
    for in_arm in drugs.arms:
        of_arm, nearly_all = taken[in_arm], ALWAYS * max(in_arm.sum(), 1)
        users = of_arm.sum(axis=0)
        is_always = users >= nearly_all
        if (of_arm @ ~is_always).sum() >= nearly_all:  # always one of several, as with levodopa
            is_always = users > 0
        is_kept &= ~is_always
    found = others[:, is_kept].tocoo()
    held_by = np.searchsorted(source.concepts, products[counts])[found.row]
    return Indicators(
        *indicators(held_by, ingredients[is_other][is_kept][found.col], len(source.concepts))
    )
