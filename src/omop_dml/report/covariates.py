"""One method's balance of one task, as it may be shown."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from omop_dml.report.blocks import NO_VALUE, Row, figure
from omop_dml.spec.covariates import covariate_analysis_id

MASKED = "masked"
_COLUMNS = [
    [f"{arm}_{{}}_{when}" for arm in ("target", "comparator")] for when in ("before", "after")
]


@dataclass(frozen=True)
class Covariates:
    ids: np.ndarray
    labels: np.ndarray
    names: np.ndarray  # with the kind of record and the days
    start_days: np.ndarray
    is_share: np.ndarray
    means: np.ndarray  # [before or after, target or comparator, covariate], as is the next
    sds: np.ndarray
    smds: np.ndarray  # [before or after, covariate]
    is_masked: np.ndarray  # [target or comparator, covariate]
    persons: list[list[Any]]  # [before or after][target or comparator]
    has_signed_weights: bool

    @classmethod
    def of(
        cls,
        columns: dict[str, np.ndarray],
        is_weighted: bool,
        before: list[Any],
        after: list[Any],
        min_count: int,
    ) -> "Covariates":
        means, sds = (
            np.array([[columns[name.format(kind)] for name in names] for names in _COLUMNS], float)
            for kind in ("mean", "sd")
        )
        smds = np.array([columns["smd_before"], columns["smd_after"]], float)
        if not is_weighted:
            means[1] = sds[1] = smds[1] = np.nan
        is_share = columns["is_share"].astype(bool)
        fewest = np.minimum(means[0], 1 - means[0]) * np.array(before, float)[:, None]
        is_masked = (means[0] < 0) | (is_share & (fewest >= 0.5) & (fewest < min_count - 0.5))
        is_masked |= np.array([[0 < count < min_count] for count in before])
        # Some of DML's weights are negative, and then a rare covariate's mean is no share.
        is_no_share = is_share & ((means[1] < 0) | (means[1] > 1))
        means[1][is_no_share] = np.nan
        return cls(
            ids=columns["covariate_id"],
            labels=columns["label"],
            names=columns["name"],
            start_days=columns["start_day"],
            is_share=is_share,
            means=means,
            sds=sds,
            smds=smds,
            is_masked=is_masked,
            persons=[before, after],
            has_signed_weights=bool((is_no_share & ~is_masked).any()),
        )

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def kinds(self) -> np.ndarray:
        return covariate_analysis_id(self.ids)

    def least_balanced(self, when: int, count: int) -> list[int]:
        """Their positions. A concept has many covariates, and its worst stands for them."""
        sizes, worst = np.nan_to_num(abs(self.smds[when])), dict[str, int]()
        for k in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]:
            if len(worst) == count:
                break
            worst.setdefault(self.labels[k].partition(":")[0], k)
        return list(worst.values())

    def row(self, k: int, name: str) -> Row:
        cells = [name]
        for when in 0, 1:
            cells += [self._mean(when, arm, k) for arm in (0, 1)]
            # An unadjusted SMD would give a masked count.
            is_told = self.is_masked[:, k].any() and self.smds[when, k] == self.smds[0, k]
            cells.append(NO_VALUE if is_told else figure(self.smds[when, k], "{:z.2f}"))
        return Row(cells)

    def _mean(self, when: int, arm: int, k: int) -> str:
        if self.is_masked[arm, k]:
            return MASKED
        mean, sd = self.means[when, arm, k], self.sds[when, arm, k]
        if self.is_share[k]:
            return figure(mean, "{:z.1%}")
        return figure(mean, "{:z,.1f}") + ("" if math.isnan(sd) else f" ({sd:,.1f})")


def short_names(covariates: pd.DataFrame) -> list[str]:
    """From rows of `covariate_ref`."""
    return [
        f"{row.label} ({row.source}{since(row.start_day)})" if row.source else row.label
        for row in covariates.itertuples()
    ]


def since(start_day: float) -> str:
    return "" if math.isnan(start_day) else f", from day {start_day:.0f}"
