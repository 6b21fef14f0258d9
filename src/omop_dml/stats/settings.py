"""The defaults and limits that study files and the estimator classes share."""

import math
from typing import NamedTuple


class Count(NamedTuple):
    default: int
    least: int
    most: int


FOLDS = Count(default=5, least=3, most=20)
REPEATS = Count(default=1, least=1, most=1000)
STRATA = Count(default=10, least=2, most=100)
MATCHES = Count(default=1, least=1, most=1000)  # of one person
CALIPER = 0.2  # in standard deviations of the propensity score's log odds
TRIM_BELOW = 0.5  # at which nobody would be left
MEAN_WEIGHT = 1  # a cap on the weights must be above it

EXPANDED_LASSO, LASSO, RANDOM_FOREST, GRADIENT_BOOSTING, STACK = LEARNER_NAMES = (
    "expanded_lasso",
    "lasso",
    "random_forest",
    "gradient_boosting",
    "stack",
)


class Limits(NamedTuple):
    """On propensity weights."""

    trim: float = 0.0  # persons with a score nearer than this to 0 or 1 are left out
    max_weight: float = math.inf  # on the scale where an arm's weights average 1
