"""Meta-analysis of the sites' curves: fixed effect, REML with Knapp-Hartung, and Bayesian."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicHermiteSpline
from scipy.special import chdtrc, stdtr, stdtrit

from omop_dml.errors import DataError
from omop_dml.stats.effect import Z_95, NotEstimable, Status
from omop_dml.stats.solvers.regression import root
from omop_dml.stats.synthesis.likelihood_profile import Curve

MEAN_PRIOR_SD, TAU_PRIOR_SD = 2.0, 0.5  # EvidenceSynthesis's, for log ratios
MAX_STEPS = 300
TAU_NODES, MAX_TAU, DOMAIN, WIDEST_STEP = 32, 4.0, 16.0, 0.04
FFT_NOISE = 1e-12


@dataclass(frozen=True)
class Pooled:
    estimate: float
    se: float
    ci_lower: float
    ci_upper: float
    p: float
    tau: float = math.nan  # the standard deviation of the sites' true effects
    i_squared: float = math.nan
    q: float = math.nan
    q_p: float = math.nan
    prediction_lower: float = math.nan  # for the true effect at a further site
    prediction_upper: float = math.nan

    def __post_init__(self) -> None:
        vars(self).update({name: float(value) for name, value in vars(self).items()})


class MetaAnalysis:
    """Of one estimand. A method raises a DataError if the curves together have no peak."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        for curve in curves:
            if not (np.isfinite(curve).all() and (np.diff(curve.points) > 0).all()):
                raise DataError("A curve needs finite numbers, at points in rising order.")
        if min(map(len, (curve.points for curve in curves)), default=0) < 2:
            raise DataError("There must be a curve, and each needs two points or more.")
        self._low, self._high = np.array([curve.points[[0, -1]] for curve in curves]).T
        self._span, self._start = self._high - self._low, 2.0 * np.arange(len(curves))
        # One spline holds them end to end, so that one call evaluates them all.
        laid = [
            (start + (curve.points - low) / span, curve.values, curve.slopes * span)
            for curve, start, low, span in zip(
                curves, self._start, self._low, self._span, strict=True
            )
        ]
        self._spline = CubicHermiteSpline(*np.hstack(laid))

    def _at(self, effect: np.ndarray | float, derivative: int = 0) -> np.ndarray:
        """`[..., site]`"""
        inside = np.clip(effect, self._low, self._high - 1e-12 * self._span)
        place = self._start + (inside - self._low) / self._span
        found = self._spline(place, derivative) / self._span**derivative
        if derivative == 0:
            found += (effect - inside) * self._spline(place, 1) / self._span
        return found

    def fixed(self) -> Pooled:
        """The interval is where the sum of the curves is within 1.92 of its peak."""
        return self._fixed

    @cached_property
    def _fixed(self) -> Pooled:
        low, high = self._low.min(), self._high.max()
        xtol = 1e-13 * (high - low)
        if not self._at(low, 1).sum() > 0 > self._at(high, 1).sum():
            raise NotEstimable(Status.NO_EVENTS, "an arm has no event at any site, or next to none")
        peak = root(lambda x: self._at(x, 1).sum(), low, high, xtol)
        top = self._at(peak).sum()

        def excess(x: float) -> float:
            return float(top - self._at(x).sum() - Z_95**2 / 2)

        ends = [2 * low - high, 2 * high - low]
        if min(map(excess, ends)) < 0:
            raise NotEstimable(Status.NO_SOLUTION, "the sites' curves are too flat for an interval")
        lower, upper = (root(excess, peak, end, xtol) for end in ends)
        p = chdtrc(1, max(2 * (top - self._at(0.0).sum()), 0))
        found = Pooled(peak, (upper - lower) / 2 / Z_95, lower, upper, p)
        if (freedom := len(self._low) - 1) == 0:
            return found
        q = max(2 * (self._at(self._own_peaks()).sum() - top), 0)
        i_squared = max(q - freedom, 0) / max(q, freedom)
        return replace(found, i_squared=i_squared, q=q, q_p=chdtrc(freedom, q))

    def _own_peaks(self) -> np.ndarray:
        low, high = self._low, self._high
        for _ in range(3):  # each round narrows them 200-fold
            grid = np.linspace(low, high, 401)
            best, step = grid[self._at(grid).argmax(axis=0), np.arange(len(low))], grid[1] - low
            low, high = np.maximum(best - step, low), np.minimum(best + step, high)
        return best

    def random(self, *, floor: bool = True) -> Pooled:
        """REML, with Knapp and Hartung's error. With `floor`, that is at least the usual one.

        Each curve gives the estimate and the variance of the normal curve that touches it at the
        site's own likely effect. So a site with no estimate of its own still counts.
        """
        fixed, freedom = self._fixed, len(self._low) - 1
        if freedom == 0:
            return fixed
        own, tau2 = np.full(freedom + 1, fixed.estimate), 0.0
        for step in range(MAX_STEPS):
            slope = self._at(own, 1)
            variance = 1 / np.maximum(-self._at(own, 2), slope**2 / 1e8 + 1e-9 / fixed.se**2)
            estimates, weight = own + slope * variance, 1 / (variance + tau2)
            mean = weight @ estimates / weight.sum()
            residual = weight * (estimates - mean)
            projection = np.diag(weight) - np.outer(weight, weight) / weight.sum()
            rise = (residual @ residual - projection.trace()) / np.sum(projection**2)
            moves = np.r_[mean + tau2 * residual - own, max(rise, -tau2)]
            if abs(moves[:-1]).max() < 1e-7 * fixed.se and abs(moves[-1]) < 1e-9 * fixed.se**2:
                break
            moves /= 1 + step // 20  # in case it swings
            own = own + np.clip(moves[:-1], -self._span / 10, self._span / 10)
            tau2 += moves[-1]
        scatter = residual @ (estimates - mean) / freedom
        se = math.sqrt(max(scatter, floor, 1e-300) / weight.sum())
        t, inverse = stdtrit(freedom, 0.975), 1 / variance
        typical = freedom * inverse.sum() / (inverse.sum() ** 2 - inverse @ inverse)
        further = t * math.sqrt(se**2 + tau2)
        return Pooled(
            *(mean, se, mean - t * se, mean + t * se, 2 * stdtr(freedom, -abs(mean) / se)),
            *(math.sqrt(tau2), tau2 / (tau2 + typical), fixed.q, fixed.q_p),
            *(mean - further, mean + further),
        )

    def bayesian(self, mean_sd: float = MEAN_PRIOR_SD, tau_sd: float = TAU_PRIOR_SD) -> Pooled:
        """For a log ratio: posterior medians and central intervals, by numerical integration."""
        fixed = self._fixed
        if len(self._low) == 1:
            return fixed
        size = next_fast_len(int(2 * DOMAIN / min(max(fixed.se / 3, 2e-4), WIDEST_STEP)), real=True)
        effects, step = np.linspace(-DOMAIN, DOMAIN, size, retstep=True)
        # Nodes that crowd near zero, where tau's posterior can be as narrow as the mean's.
        scale = min(fixed.se, 0.1)
        edges = np.linspace(0, np.arcsinh(MAX_TAU / scale), TAU_NODES + 1)
        middles = (edges[1:] + edges[:-1])[:, None] / 2
        tau = scale * np.sinh(middles)
        blur = np.exp(-((2 * np.pi * tau * rfftfreq(size, step)) ** 2) / 2)

        joint = np.exp(-((tau / tau_sd) ** 2 + (effects / mean_sd) ** 2) / 2)
        joint *= np.cosh(middles)
        for values in self._at(effects[:, None]).T:
            likelihood = irfft(rfft(np.exp(values - values.max())) * blur, size)
            joint *= np.where(likelihood > FFT_NOISE, likelihood, 0)
            joint /= joint.max()

        of_mean = _cumulative(joint.sum(axis=0))
        of_further = _cumulative(irfft((rfft(joint) * blur).sum(axis=0), size))
        lower, median, upper = np.interp([0.025, 0.5, 0.975], of_mean, effects)
        below, of_tau = np.interp(0, effects, of_mean), np.r_[0, joint.sum(axis=1).cumsum()]
        return Pooled(
            *(median, (upper - lower) / 2 / Z_95, lower, upper, 2 * min(below, 1 - below)),
            *(scale * np.sinh(np.interp(of_tau[-1] / 2, of_tau, edges)), fixed.i_squared),
            *(fixed.q, fixed.q_p, *np.interp([0.025, 0.975], of_further, effects)),
        )


def _cumulative(density: np.ndarray) -> np.ndarray:
    # The second term is Euler and Maclaurin's correction to the trapezoids.
    total = cumulative_trapezoid(density, initial=0) - np.gradient(density) / 12
    return np.maximum.accumulate(total.clip(0)) / total.max()
