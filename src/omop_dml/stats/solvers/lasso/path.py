"""Choose alpha by cross-validation along a path, then solve the chosen fits tightly."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from omop_dml.stats.solvers.lasso.fit_batch import WIDE, FitBatch, Screen
from omop_dml.stats.solvers.lasso.losses import Loss
from omop_dml.stats.solvers.lasso.problem import Problem
from omop_dml.stats.threads import Map

FINE_STEP, COARSE_STEP = 0.8, 0.5
NOISE_Z = 4.0  # steps are coarse while a column of noise would need this z-score to enter
DEPTH = 1e-4  # the path's lowest alpha, as a share of its highest
CLEAR_RISE = 0.1
FEW_COLUMNS = 64  # below this many, steps are cheap enough to go on until a clear rise
MANY_COLUMNS = 500  # from this many, steps are dear enough to cut short
PATH_TOLERANCE_PER_COLUMN, MAX_PATH_TOLERANCE = 1e-5, 2e-2
UNBOUNDED_PATH_TOLERANCE = 5e-3  # after a rougher path, a tight Poisson-type fit runs away oftener
MAX_SCREENS, STEPS_PER_FULL_SCREEN = 20, 4
BEFORE_SCREENING = 1e-5  # a tolerance at which it is clear which columns are missing
ROUNDING_MATTERS = 1e-6  # under this tolerance


@dataclass(frozen=True)
class LassoFit:
    coefficients: np.ndarray  # on the scale of the original columns
    intercept: float
    alpha: float
    penalty_scale: np.ndarray  # times alpha, the penalty on each coefficient
    predictor: np.ndarray  # the linear predictor of every row, trained on or not
    alphas: np.ndarray
    deviances: np.ndarray  # cross-validated, at each of `alphas`
    converged: bool


def fit_lasso(problem: Problem, tolerance: float | None, apply: Map = map) -> list[LassoFit]:
    """One fit for each model of the plan. `apply` may be a thread pool's `map`.

    With no `tolerance` they are only as tight as prediction needs.
    """
    plan, design = problem.plan, problem.design
    path_tolerance = _path_tolerance(problem)
    if problem.loss is Loss.POISSON and tolerance is not None:
        path_tolerance = min(path_tolerance, UNBOUNDED_PATH_TOLERANCE)
    alphas, deviances, coefficients = _walk_path(problem, path_tolerance, apply)
    chosen = np.array([_best_alpha(alphas, curve) for curve in deviances])
    # Alpha was tuned on fewer rows than the model has, and noise shrinks as rows are added.
    tuned_on = [problem.sizes[used.any(axis=0)].mean() for used in plan.validation]
    rescaled = chosen * (tuned_on / problem.sizes[plan.models]) ** 0.25
    chosen = np.where(chosen < alphas[0], rescaled, chosen)

    def refit(models: np.ndarray) -> list[LassoFit]:
        batch = FitBatch(problem, plan.models[models])
        rough = [_interpolate(alphas, coefficients[:, :, m], chosen[m]) for m in models]
        batch.start_at(np.column_stack(rough), chosen[models])
        converged = _settle(batch, chosen[models], tolerance)
        fits = []
        for lane, m in enumerate(models):
            slopes = batch.coefficients[:-1, lane] / design.scale * problem.scale
            level = float(batch.coefficients[-1, lane]) * problem.scale + problem.centre
            fit = LassoFit(
                coefficients=slopes,
                intercept=float(level - slopes @ design.centre),
                alpha=float(chosen[m] * problem.scale),
                penalty_scale=problem.spreads[:, plan.models[m]] * np.abs(design.scale),
                predictor=batch.predictor[:, lane].astype(float) * problem.scale + problem.centre,
                alphas=alphas * problem.scale,
                deviances=deviances[m] * problem.scale**2,
                converged=converged and not batch.ran_away,
            )
            fits.append(fit)
        return fits

    return [fit for fits in apply(refit, _by_batch(len(plan.models))) for fit in fits]


def _settle(batch: FitBatch, alphas: np.ndarray, tolerance: float | None) -> bool:
    if tolerance is None:  # the path has screened the columns, on either side of these alphas
        batch.solve(_path_tolerance(batch.problem) / 20, Screen.NONE)
        return True
    batch.solve(max(tolerance, BEFORE_SCREENING), Screen.NONE)
    if tolerance < ROUNDING_MATTERS:
        batch.start_at(batch.coefficients, alphas)  # this clears the error so far
        # A sweep's gain is a sum over the columns, and it is each of them that must be at rest.
        tolerance = min(tolerance * max(batch.active().sum(), 1), ROUNDING_MATTERS)
    return any(batch.solve(tolerance) == 1 for _ in range(MAX_SCREENS))


def _path_tolerance(problem: Problem) -> float:
    return min(PATH_TOLERANCE_PER_COLUMN * (problem.design.n_columns + 1), MAX_PATH_TOLERANCE)


def _by_batch(count: int) -> list[np.ndarray]:
    """The division into batches depends on the plan alone, so threads cannot change a result."""
    return np.split(np.arange(count), range(WIDE, count, WIDE))


def _walk_path(problem: Problem, tolerance: float, apply: Map) -> tuple[np.ndarray, ...]:
    """Alphas, deviances `[model, alpha]` and rough coefficients `[alpha, column, model]`."""
    plan = problem.plan
    batches = [FitBatch(problem, fits) for fits in _by_batch(plan.training.shape[1])]
    top = max(*apply(lambda batch: batch.start_empty(1e-6), batches), 1e-9)
    tested_weight = np.maximum(plan.validation.sum(axis=2) @ problem.cell_weights, 1e-12)
    noise_level = _noise_level(problem)
    n_columns = problem.design.n_columns

    def validate() -> np.ndarray:
        losses = np.hstack([batch.losses for batch in batches])
        return 2 * (plan.validation * losses).sum(axis=(1, 2)) / tested_weight

    alphas, deviances, coefficients = [top], [], []
    while True:
        deviances.append(validate())
        coefficients.append(np.hstack([batch.coefficients for batch in batches])[:, plan.models])
        n_active = max(batch.active().sum() for batch in batches)
        curve = np.mean(deviances, axis=1)
        rise = 0 if n_active >= FEW_COLUMNS else CLEAR_RISE
        lowest = curve[:-1].min(initial=np.finfo(float).max / 2)
        if curve[-1] > lowest + rise * abs(lowest) or alphas[-1] < top * DEPTH:
            break

        before, last = [top, *alphas][-2:]
        alpha = min(last * FINE_STEP, max(last * COARSE_STEP, noise_level))
        extrapolation = (last - alpha) / (before - last) if last < top else 0.0
        list(apply(partial(FitBatch.move_to, alpha=alpha, extrapolation=extrapolation), batches))
        # The step past the minimum is the dearest. If the trend alone climbs well, it will do.
        climbs = validate().mean() - curve[-1] > (lowest - curve[-1]) / 2
        if not (climbs and n_active >= MANY_COLUMNS):
            in_full = n_columns < MANY_COLUMNS or len(alphas) % STEPS_PER_FULL_SCREEN == 0
            screen = Screen.ALL if in_full else Screen.LIKELY
            list(apply(partial(FitBatch.solve, tolerance=tolerance, screen=screen), batches))
        if any(batch.ran_away for batch in batches):
            break
        alphas.append(alpha)
    return np.array(alphas), np.transpose(deviances), np.array(coefficients)


def _noise_level(problem: Problem) -> float:
    """The alpha at which a typical column (sd 0.2) enters with a z-score of NOISE_Z."""
    weight = problem.weight
    variance = problem.loss.variance(float(np.average(problem.y, weights=weight)))
    standard_error = np.sqrt(variance * (weight @ weight)) / weight.sum()
    return float(NOISE_Z * standard_error * 0.2 ** (1 - problem.penalty_power))


def _best_alpha(alphas: np.ndarray, deviances: np.ndarray) -> float:
    """The vertex of the parabola through the lowest point and its neighbours, in log alpha."""
    k = int(deviances.argmin())
    if k in (0, len(alphas) - 1):
        return float(alphas[k])
    above, below = np.log(alphas[[k - 1, k + 1]] / alphas[k])
    rise_above, rise_below = deviances[[k - 1, k + 1]] - deviances[k]
    numerator = rise_above * below**2 - rise_below * above**2
    return float(alphas[k] * np.exp(numerator / (2 * (rise_above * below - rise_below * above))))


def _interpolate(alphas: np.ndarray, coefficients: np.ndarray, alpha: float) -> np.ndarray:
    position = np.interp(-alpha, -alphas, np.arange(len(alphas)))
    k = int(position)
    return coefficients[k] + (position - k) * (
        coefficients[min(k + 1, len(alphas) - 1)] - coefficients[k]
    )
