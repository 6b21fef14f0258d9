"""A ridge regression on all the covariates, of which only the residual is wanted."""

import numpy as np

from omop_dml.stats.design.columns import Design
from omop_dml.stats.solvers.regression import FLAT

# Going on would move an estimate by about 2% of its standard error. More rows shrink that error.
TOLERANCE, TOLERANCE_ROWS = 1e-3, 20_000
MAX_STEPS = 200
FURTHER_STRENGTH = 1
GREAT_INFORMATION = 200  # about that many events among those who have the covariate


class _DenseTerms:
    """The intercept and one further column. They are solved for exactly at every step."""

    def __init__(self, further: np.ndarray, weight: np.ndarray) -> None:
        self.columns = np.array([np.ones(len(further)), further])
        information = self.columns * weight @ self.columns.T + np.diag([FLAT, FURTHER_STRENGTH])
        self.from_weighted = np.linalg.solve(information, self.columns)
        self.from_values = self.from_weighted * weight

    def keep_rows(self, rows: np.ndarray | slice) -> None:
        self.columns, self.from_values = self.columns[..., rows], self.from_values[..., rows]

    def residual(self, values: np.ndarray) -> np.ndarray:
        return values - self.from_values @ values @ self.columns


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
    """What a weighted ridge regression on all the covariates leaves of `d`.

    Each covariate has its own `strength`. There are also a free intercept and a `further` column.

    - Covariates with a great deal of information are fitted to `d - spared`.
    - With an `aim`, the weighted residuals give each covariate not a sum near zero, but one near
      what `aim` gives it.
    - If only some rows have weight, `part` may give their own design and those rows. The result is
      then theirs alone.
    """
    dense = _DenseTerms(further, weight)
    own_design, rows = part or (design, slice(None))
    information = own_design.information(weight[rows])

    residual = d - dense.from_weighted @ (weight * d - aim) @ dense.columns
    gradient = design.transposed_times(weight * residual - aim)
    if spared is not None:
        pull = design.transposed_times(weight * dense.residual(spared))
        gradient -= pull * information**2 / (information**2 + GREAT_INFORMATION**2)

    dense.keep_rows(rows)
    weight, residual = weight[rows], residual[rows]
    tolerance = TOLERANCE * min(1, TOLERANCE_ROWS / len(d))

    # Conjugate gradients, preconditioned by the diagonal, which stop when the residual itself has
    # settled. SciPy's would wait for the coefficients of collinear columns, for twice as long.
    diagonal = information + strength
    direction = gradient / diagonal
    size = gradient @ direction
    for _ in range(MAX_STEPS):
        if size == 0:
            break
        moved = own_design.times(direction, np.float32)
        change = dense.residual(moved)
        weighted = weight * change
        step = size / (weighted @ moved + strength @ direction**2)
        residual -= step * change
        if step * size < tolerance * (weight @ residual**2):
            break
        curvature = own_design.transposed_times(weighted, np.float32) + strength * direction
        gradient -= step * curvature
        size, previous_size = gradient @ (gradient / diagonal), size
        direction = gradient / diagonal + size / previous_size * direction
    return residual
