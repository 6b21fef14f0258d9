"""Each person's predicted risk on the comparator: the prognostic score of Hansen (2008).

Confounding that is spread over many covariates shows in none of them, but does in this.
"""

from contextlib import suppress

import numpy as np

from omop_dml.stats.effect import NotEstimable
from omop_dml.stats.methods import Nuisance, View
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.nuisance.models import Models
from omop_dml.study.samples import Samples


class RiskScores:
    """By the fitter's memo, these are the very models that the methods have fitted."""

    def __init__(self, fitter: Fitter, samples: Samples) -> None:
        self._fitter, self._samples = fitter, samples
        self._scores: dict[bool, np.ndarray | None] = {}

    def of(self, view: View) -> np.ndarray | None:
        """Out of fold, or None if nothing predicts the outcome."""
        of_hazard = view in (View.HAZARD, View.CONDITIONAL_HAZARD) and bool(self._samples.times)
        if of_hazard not in self._scores:
            self._scores[of_hazard] = self._fit(of_hazard)
        return self._scores[of_hazard]

    def _fit(self, of_hazard: bool) -> np.ndarray | None:
        with suppress(NotEstimable):
            sample = self._samples.of(View.HAZARD if of_hazard else View.RISK)
            sample.require_outcomes()
            model = Models(self._fitter, sample)[Nuisance.HAZARD if of_hazard else Nuisance.OUTCOME]
            assert model.coefficients is not None
            return model.out_of_fold[0] if model.coefficients.any() else None
        return None if of_hazard or not self._samples.times else self.of(View.HAZARD)
