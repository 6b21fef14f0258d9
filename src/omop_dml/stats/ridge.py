"""A ridge regression on all the covariates, of which only the residual is wanted."""

import numpy as np

from omop_dml.stats.columns import Design
from omop_dml.stats.regression import FLAT

# Going on would move an estimate by about 2% of its standard error. More rows shrink that error.
TOLERANCE, TOLERANCE_ROWS = 1e-3, 20_000
MAX_STEPS = 200
GREAT_INFORMATION = 200  # about that many events among those who have the covariate


def ridge_residual(
    design: Design,
    weight: np.ndarray,
    d: np.ndarray,
    strength: np.ndarray,
    further: np.ndarray,
    spared: np.ndarray | None = None,
    aim: np.ndarray | float = 0.0,
    part: tuple[Design, np.ndarray] | None = None,
) -> np.ndarray:
    """What a weighted ridge regression leaves of d. It has all the covariates, each with its own
    strength, a free intercept, and one further column with strength 1. Covariates with a great
    deal of information are fitted to `d - spared`. With an `aim`, the weighted residuals give each
    covariate not a sum near zero, but one near what `aim` gives it. If only some rows have
    weight, `part` may give their own design and those rows. The result is then theirs alone.

    By preconditioned conjugate gradients, which stop when the residual itself has settled.
    SciPy's would wait for the coefficients of collinear columns, for twice as many steps.
    """
    dense = np.array([np.ones(len(d)), further])
    to_dense = np.linalg.solve(dense * weight @ dense.T + np.diag([FLAT, 1]), dense)
    fit_dense = to_dense * weight
    own, rows = part or (design, slice(None))
    known = own.information(weight[rows])
    diagonal = known + strength

    residual = d - to_dense @ (weight * d - aim) @ dense
    slope = design.transposed_times(weight * residual - aim)
    if spared is not None:
        pull = design.transposed_times(weight * (spared - fit_dense @ spared @ dense))
        slope -= pull * known**2 / (known**2 + GREAT_INFORMATION**2)
    direction = slope / diagonal
    size = slope @ direction
    tolerance = TOLERANCE * min(1, TOLERANCE_ROWS / len(d))
    weight, residual, dense, fit_dense = (
        x[..., rows] for x in (weight, residual, dense, fit_dense)
    )
    for _ in range(MAX_STEPS):
        if size == 0:
            break
        moved = own.times(direction, np.float32)
        change = moved - fit_dense @ moved @ dense
        weighted = weight * change
        step = size / (weighted @ moved + strength @ direction**2)
        residual -= step * change
        if step * size < tolerance * (weight @ residual**2):
            break
        slope -= step * (own.transposed_times(weighted, np.float32) + strength * direction)
        size, previous = slope @ (slope / diagonal), size
        direction = slope / diagonal + size / previous * direction
    return residual
