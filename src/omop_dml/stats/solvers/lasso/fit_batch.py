"""Up to 16 lasso fits of one response, on different rows, advanced in lock step."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from omop_dml.stats.solvers.lasso import kernels
from omop_dml.stats.solvers.lasso.collinear import joint_step
from omop_dml.stats.solvers.lasso.lanes import LaneTable
from omop_dml.stats.solvers.lasso.losses import Loss
from omop_dml.stats.solvers.lasso.problem import Problem

NARROW, WIDE = 8, 16
ROUNDING = 2e-6  # a relative rise of the objective that float32 cannot tell from none
NEAR_ENTRY = 0.8
MAX_HALVINGS = 20
MAX_SWEEPS = 1000
SWEEPS_PER_JOINT_STEP = 8
MAX_JOINT_COLUMNS = 64


class Screen(Enum):
    """Which columns' gradients are worked out again."""

    ALL = auto()
    LIKELY = auto()  # those that were near entry when last seen
    NONE = auto()


class State(NamedTuple):
    coefficients: LaneTable  # the intercept last
    predictor: LaneTable


class FitBatch:
    """One lane for each of `fits`, which are numbered as in the problem's plan."""

    def __init__(self, problem: Problem, fits: np.ndarray) -> None:
        self.problem, self.design, self.n_fits = problem, problem.design, len(fits)
        self.n_cells = len(problem.cell_weights)
        n_rows, n_columns = self.design.n_rows, self.design.n_columns
        width = NARROW if self.n_fits <= NARROW else WIDE
        self._padded = np.minimum(np.arange(width), self.n_fits - 1)  # spare lanes copy the last
        fits = fits[self._padded]

        self._rows = (
            int(problem.loss),
            problem.y.astype(np.float32),
            np.full(n_rows, problem.exposure, np.float32),
            problem.weight.astype(np.float32),
            problem.cell.astype(np.uint32),
        )
        n_chunks = -(-n_rows // kernels.CHUNK)
        tables = LaneTable.allocate(
            width,
            working_and_weights=2 * n_rows,
            target=n_rows,
            residual=n_rows,
            gradient=n_columns,
            penalty=n_columns,
            losses=n_chunks * self.n_cells,
            training=self.n_cells,
            totals=kernels.TOTALS,
            strength=1,
            vector=1,
            coefficients=n_columns + 1,
            predictor=n_rows,
            coefficients_before_step=n_columns + 1,
            predictor_before_step=n_rows,
            coefficients_before_move=n_columns + 1,
            predictor_before_move=n_rows,
        )
        self._working, self._weights = tables["working_and_weights"].interleaved()
        self._target, self._residual = tables["target"], tables["residual"]
        self._gradient, self._penalty = tables["gradient"], tables["penalty"]
        self._losses, self._training = tables["losses"], tables["training"]
        self._totals, self._strength = tables["totals"], tables["strength"]
        self._vector = tables["vector"]  # for whatever a kernel takes or gives by lane
        self._state = State(tables["coefficients"], tables["predictor"])
        self._before_step = State(
            tables["coefficients_before_step"], tables["predictor_before_step"]
        )
        self._before_move = State(
            tables["coefficients_before_move"], tables["predictor_before_move"]
        )

        self._training.values[:] = problem.plan.training[:, fits]
        problem.penalties.take(fits, axis=1, out=self._penalty.values)
        self._size, self._null_intercept = problem.sizes[fits], problem.null_intercepts[fits]
        self._null_loss = self._size * problem.null_losses[fits] + 1e-2
        self._moved = True  # since the gradient was last worked out
        self._is_linearised = False
        self._random = np.random.default_rng(0)

    @property
    def coefficients(self) -> np.ndarray:
        """`[column, fit]`, the intercept last."""
        return self._state.coefficients.values[:, : self.n_fits]

    @property
    def predictor(self) -> np.ndarray:
        """`[row, fit]`, for held-out rows too."""
        return self._state.predictor.values[:, : self.n_fits]

    @property
    def losses(self) -> np.ndarray:
        """`[cell, fit]`: the weighted sum of the loss, for held-out cells too."""
        return self._cell_losses[:, : self.n_fits]

    @property
    def ran_away(self) -> bool:
        """Where rows have counts and no exposure, the Poisson-type loss may have no minimum."""
        return self.problem.loss is Loss.POISSON and self.predictor.max() > kernels.MAX_LOG_RATE

    def start_empty(self, tolerance: float) -> float:
        """Fit the unpenalised terms alone. Returns the alpha at which a first column enters."""
        self._state.coefficients.values[-1] = self._null_intercept
        self._state.predictor.values[:] = self._null_intercept.astype(np.float32)
        self._evaluate()
        self._descend(np.array(self.problem.unpenalised, np.int64), tolerance)
        self._copy(self._state, self._before_move)
        self._update_gradient(np.arange(self.design.n_columns))
        self._moved = False
        kernels.steepest(self.design.n_columns, self._gradient, self._penalty, self._vector)
        return float((self._vector.values[0] / self._size).max())

    def start_at(self, coefficients: np.ndarray, alphas: np.ndarray) -> None:
        """Start each fit from its column of `coefficients`, with its own alpha."""
        self._set_coefficients(coefficients[:, self._padded])
        self._strength.values[0] = alphas[self._padded] * self._size
        self._evaluate()

    def move_to(self, alpha: float, extrapolation: float) -> None:
        """Take the next alpha. Coefficients are nearly linear in it, so carry on their trend."""
        self._strength.values[0] = alpha * self._size
        self._extend(self._before_move, extrapolation, out=self._before_move)
        self._state, self._before_move = self._before_move, self._state
        self._evaluate()

    def solve(self, tolerance: float, screen: Screen = Screen.ALL) -> int:
        """Let in the columns that should enter, then descend. Returns the number of sweeps."""
        active, screened = self.active(), np.full(self.design.n_columns, screen is not Screen.NONE)
        if screen is Screen.LIKELY:
            self._vector.values[0] = self._strength.values[0] * NEAR_ENTRY
            screened = self._exceeding(self._gradient, self._vector)
        if self._moved:
            self._update_gradient(np.flatnonzero(screened & ~active))
        self._moved = True
        entering = self._exceeding(self._gradient, self._strength)
        return self._descend(np.flatnonzero(active | entering), tolerance)

    def active(self) -> np.ndarray:
        """The columns that are non-zero in some lane."""
        self._vector.values[0] = 0
        return self._exceeding(self._state.coefficients, self._vector)

    def _exceeding(self, table: LaneTable, factor: LaneTable) -> np.ndarray:
        marked = np.empty(self.design.n_columns, bool)
        kernels.exceeding(table, self._penalty, factor, marked)
        return marked

    def _update_gradient(self, chosen: np.ndarray) -> None:
        self._linearise()
        kernels.gradient(self.design.columns, chosen, self._residual, self._gradient)

    def _descend(self, chosen: np.ndarray, tolerance: float) -> int:
        """Step until no lane gains more than `tolerance`, as a share of its null loss."""
        sweeps = 1
        while self._newton_step(chosen) > tolerance and sweeps < MAX_SWEEPS and not self.ran_away:
            chosen = np.flatnonzero(self.active())
            sweeps += 1
            if sweeps % SWEEPS_PER_JOINT_STEP == 0:
                self._joint_step(chosen)
        return sweeps

    def _joint_step(self, chosen: np.ndarray) -> None:
        if len(chosen) > MAX_JOINT_COLUMNS:  # then only measurements, such as age and its square
            dense = np.diff(self.design.columns.starts)[chosen] == self.design.n_rows
            chosen = chosen[dense][:MAX_JOINT_COLUMNS]
        self._linearise()
        steps = joint_step(
            self.design,
            chosen,
            self.coefficients,
            self._penalty.values * self._strength.values,
            self._weights.values,
            self._residual.values,
        )
        objective, moved = self._objective(), self.coefficients + steps
        self._state, self._before_step = self._before_step, self._state
        self._set_coefficients(moved[:, self._padded])
        self._back_off_until(objective)

    def _newton_step(self, chosen: np.ndarray) -> float:
        objective = self._objective()
        self._linearise()
        self._state, self._before_step = self._before_step, self._state
        coefficients = self._state.coefficients
        coefficients.values[:] = self._before_step.coefficients.values

        shared = (
            self._penalty,
            self._strength,
            coefficients,
            self._working,
            self._weights,
            self._totals,
        )
        # Codes all go with how often a person is seen. In a fixed order, such columns take
        # three times as many sweeps.
        kernels.sweep(self.design.columns, self._random.permutation(chosen), *shared)
        kernels.exchange(*self.problem.near_duplicates, *shared)
        kernels.predict(
            self.design.n_rows, self._target, self._working, self._totals, self._state.predictor
        )
        coefficients.values[-1] += self._totals.values[kernels.SHIFT]
        gain = float((self._totals.values[kernels.GAIN] / self._null_loss).max())
        self._back_off_until(objective)
        return gain

    def _back_off_until(self, objective: np.ndarray) -> None:
        """Halve the last step in the lanes where it left things worse, as outliers can."""
        ceiling = objective + ROUNDING * (np.abs(objective) + self._null_loss)
        self._evaluate()
        for _ in range(MAX_HALVINGS):
            overshot = self._objective() > ceiling
            if not overshot.any():
                return
            self._extend(self._before_step, -0.5 * overshot, out=self._state)
            self._evaluate()

    def _set_coefficients(self, coefficients: np.ndarray) -> None:
        state = self._state
        state.coefficients.values[:] = coefficients
        state.predictor.values[:] = state.coefficients.values[-1]
        kernels.add_products(self.design.columns, state.coefficients, state.predictor)

    def _evaluate(self) -> None:
        predictor = self._state.predictor
        kernels.evaluate(self._rows, self.n_cells, predictor, self._target, self._losses)
        chunks = self._losses.values.reshape(-1, *self._training.values.shape)
        self._cell_losses, self._is_linearised = chunks.sum(axis=0, dtype=float), False

    def _linearise(self) -> None:
        if not self._is_linearised:
            tables = self._target, self._working, self._weights, self._residual, self._totals
            kernels.linearise(self._rows, self._training, self._state.predictor, *tables)
        self._is_linearised = True

    def _objective(self) -> np.ndarray:
        coefficients = self._state.coefficients
        kernels.sum_penalties(self.design.n_columns, coefficients, self._penalty, self._vector)
        loss = (self._cell_losses * self._training.values).sum(axis=0)
        return loss + self._vector.values[0] * self._strength.values[0]

    def _extend(self, anchor: State, factor: np.ndarray | float, out: State) -> None:
        self._vector.values[0] = factor
        for table, other, result in zip(self._state, anchor, out, strict=True):
            kernels.extend(len(table.values), table, other, self._vector, result)

    @staticmethod
    def _copy(source: State, out: State) -> None:
        out.coefficients.values[:] = source.coefficients.values
        out.predictor.values[:] = source.predictor.values
