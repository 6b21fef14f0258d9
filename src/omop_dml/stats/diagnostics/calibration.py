"""Empirical calibration: the systematic error that controls show, carried over to an estimate."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize, minimize_scalar
from scipy.special import erf, ndtri, softmax

from omop_dml.errors import DataError
from omop_dml.stats.effect import Z_95, Z_ONE_SIDED

MIN_CONTROLS = 5
WIDEST_CONTROL = math.log(100)
PRECISION_PRIOR, SD_RANGE, SD_NODES, MEAN_NODES = 1e-4, (1e-3, 50), 300, 60


class Calibrated(NamedTuple):
    estimate: float
    se: float
    ci_lower: float
    ci_upper: float
    p: float


@dataclass(frozen=True)
class Null:
    """Where the true log ratio is x, estimates scatter around `mean + mean_slope * x`, by
    `sd + sd_slope * abs(x)` beyond their own errors.
    """

    mean: float
    sd: float
    mean_se: float
    controls: int
    p: float  # of such estimates, were there no systematic error
    mean_slope: float = 1.0
    sd_slope: float = 0.0

    @property
    def ease(self) -> float:
        """The expected absolute systematic error."""
        return float(_ease(self.mean, self.sd))

    @property
    def ease_upper(self) -> float:
        """The same, with the mean at its one-sided 95% limit."""
        return replace(self, mean=abs(self.mean) + Z_ONE_SIDED * self.mean_se).ease

    def widened(self) -> "Null":
        """By the error of its own mean, which is large when the controls are few or imprecise."""
        return replace(self, sd=math.hypot(self.sd, self.mean_se), mean_se=0.0)

    def calibrate(self, estimate: float, se: float) -> Calibrated:
        def truth_at(z: float) -> float:
            truth = 0.0
            for _ in range(200 if self.sd_slope else 1):
                spread = math.hypot(se, self.sd + self.sd_slope * abs(truth))
                truth = (estimate - self.mean + z * spread) / self.mean_slope
            return truth

        if not self.mean_slope > 1.1 * Z_95 * abs(self.sd_slope):
            raise DataError("The estimates hardly follow the positive controls' true effects.")
        lower, upper = truth_at(-Z_95), truth_at(Z_95)
        p = math.erfc(abs(estimate - self.mean) / math.hypot(se, self.sd) / math.sqrt(2))
        return Calibrated(truth_at(0), (upper - lower) / 2 / Z_95, lower, upper, p)


def bayesian_null(estimates: ArrayLike, errors: ArrayLike) -> tuple[Null, float]:
    """The posterior medians of the null and of its EASE, under EmpiricalCalibration's priors: flat
    for the mean, and gamma(0.0001, 0.0001) for the precision. By quadrature, in place of MCMC.
    """
    x, se = np.asarray(estimates, float), np.asarray(errors, float)
    sd = np.geomspace(*SD_RANGE, SD_NODES)[:, None]
    weight = 1 / (se**2 + sd**2)
    total = weight.sum(axis=1, keepdims=True)
    centre = weight @ x[:, None] / total
    deviance = (weight * (x - centre) ** 2 - np.log(weight)).sum(axis=1, keepdims=True)
    log_prior = -PRECISION_PRIOR * (2 * np.log(sd) + sd**-2)  # of the SD's logarithm
    chance = softmax(log_prior - (deviance + np.log(total)) / 2)
    mean = centre + ndtri((np.arange(MEAN_NODES) + 0.5) / MEAN_NODES) / np.sqrt(total)

    def median(values: np.ndarray) -> float:
        weights = np.broadcast_to(chance, values.shape)
        return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))

    found = replace(fit_null(x, se), mean=median(mean), sd=median(sd))
    return replace(found, mean_se=median(total**-0.5)), median(_ease(mean, sd))


def _ease(mean: Any, sd: Any) -> Any:
    ratio = mean / np.maximum(sd, 1e-12)
    return sd * math.sqrt(2 / math.pi) * np.exp(-(ratio**2) / 2) + mean * erf(ratio / math.sqrt(2))


def is_usable(estimates: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return (np.abs(estimates) <= WIDEST_CONTROL) & (errors > 0) & np.isfinite(errors)


def fit_null(estimates: ArrayLike, errors: ArrayLike, truths: ArrayLike | None = None) -> Null:
    """By maximum likelihood, from the controls' log ratios and their standard errors.

    Missing ones and ratios beyond 100 are dropped. `truths` is for positive controls.
    """
    x, se = np.asarray(estimates, float), np.asarray(errors, float)
    true = np.zeros(x.shape) if truths is None else np.asarray(truths, float)
    if not (x.ndim == 1 and x.shape == se.shape == true.shape):
        raise DataError("Each control needs one estimate and one error, and a truth if any has.")
    usable = is_usable(x, se) & np.isfinite(true)
    x, se, true = x[usable], se[usable], true[usable]
    if (found := np.count_nonzero(true == 0)) < MIN_CONTROLS:
        raise DataError(f"{found} negative controls are usable, and {MIN_CONTROLS} are needed.")

    def fitted(sd: float, sd_slope: float = 0.0) -> tuple[float, Null]:
        """The deviance and the model, with the means that are best for these spreads."""
        weight = 1 / (se**2 + (sd + sd_slope * abs(true)) ** 2)
        terms = np.array([np.ones(len(x)), true][: 1 + true.any()])
        inverse = np.linalg.inv(terms * weight @ terms.T)
        means = inverse @ (terms * weight @ x)
        deviance = weight @ (x - means @ terms) ** 2 - np.log(weight).sum()
        mean, slope = map(float, [*means, 1][:2])
        # Chi-squared on two degrees of freedom, which errs on the high side.
        p = math.exp(min(deviance - np.sum(((x - true) / se) ** 2 + 2 * np.log(se)), 0) / 2)
        return deviance, Null(mean, sd, math.sqrt(inverse[0, 0]), len(x), p, slope, sd_slope)

    # The likelihood can have a peak at zero and another further on.
    grid = np.r_[0, np.geomspace(1e-3, 2 * WIDEST_CONTROL, 25)]
    best = int(np.argmin([fitted(sd)[0] for sd in grid]))
    near = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    spreads = [minimize_scalar(lambda sd: fitted(sd)[0], bounds=near, options={"xatol": 1e-7}).x]
    if true.any():
        spreads = minimize(lambda s: fitted(*s)[0], [*spreads, 0], method="Nelder-Mead", tol=1e-7).x
    return fitted(*map(float, np.sign(spreads[0]) * np.array(spreads)))[1]
