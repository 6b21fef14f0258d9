"""The smallest effect that a comparison could be expected to find."""

import math

from omop_dml.errors import DataError
from omop_dml.stats.effect import Z_95

STANDARD_ERRORS_TO_DETECT = Z_95 + 0.8416212335729143  # two-sided at 5%, with 80% power


def minimum_detectable_ratio(
    target_subjects: int, comparator_subjects: int, events: int, *, odds: bool = False
) -> float:
    """Of hazards, or of `odds`. It goes by the counts alone, so it gives nothing away."""
    persons = target_subjects + comparator_subjects
    if min(target_subjects, comparator_subjects, events, persons - events) < 0:
        raise DataError("Counts cannot be negative, or the events more than the persons.")
    information = events * target_subjects * comparator_subjects / max(persons, 1) ** 2
    if odds:
        information *= 1 - events / max(persons, 1)
    reach = STANDARD_ERRORS_TO_DETECT / math.sqrt(information) if information else math.inf
    return math.exp(reach) if reach < 700 else math.inf
