"""The compiled loops of the solver. Every lane of a vector belongs to a different fit.

Each Newton step replaces the loss by a weighted least-squares problem, whose state is
each person's `working` residual and `weights`. A held-out person has weight zero but is still
updated, which gives validation losses and out-of-fold predictions without reading X again.

Columns are centred against the intercept without touching the data: the intercept's pending
change, `shift`, stands for a constant taken off every working residual.
"""

from typing import Any

import numpy as np

from omop_dml.stats.design.columns import U1, Columns, column, entry, inlined, kernel
from omop_dml.stats.solvers.lasso.lanes import (
    absolute,
    any_positive,
    exceeds,
    maximum,
    minimum,
    nearest_integer,
    power_of_two,
    zeros,
)

Table = Any  # a LaneTable, as compiled code sees it
Vector = Any
Rows = tuple[int, np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # as `evaluate` unpacks it

BLOCK = 1024  # float32 sums are restarted this often, or long ones would drift
CHUNK = 128  # rows that stay in the nearest cache from one loop to the next
MAX_WORKING_RESIDUAL = 16.0  # bounds the pull of a badly predicted person
MAX_STEP = 2.0
MAX_LOG_RATE = 20.0  # beyond it, a Poisson-type fit has run away
LOGISTIC, SQUARED, POISSON = range(3)
# Rows of the `totals` table.
RESIDUAL, WEIGHT, SHIFT, GAIN = range(4)
TOTALS = 4


@inlined
def _exp_of_negative(x: Vector) -> Vector:
    """exp(-x), to float32 precision."""
    x = minimum(x, 30.0)
    twos = nearest_integer(x * -1.4426950408889634)
    r = twos * -0.6931471805599453 - x
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * power_of_two(twos)


@inlined
def _log_one_plus(x: Vector) -> Vector:
    """log(1 + x) for x in [0, 1], by the series of 2 artanh(x / (2 + x))."""
    s = x / (x + 2.0)
    q = s * s
    return s * (2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11))))))


@inlined
def _exponential(kind: int, predictor: Vector) -> Vector:
    """The costly part of a loss, which its value and its derivatives share."""
    if kind == LOGISTIC:
        return _exp_of_negative(absolute(predictor))
    if kind == SQUARED:
        return predictor
    return _exp_of_negative(0.0 - minimum(predictor, MAX_LOG_RATE))


@inlined
def _loss(
    kind: int, y: Any, exposure: Any, predictor: Vector, exponential: Vector
) -> tuple[Vector, Vector, Vector]:
    """The loss, its downward slope and its curvature. LLVM drops those that a caller ignores."""
    if kind == LOGISTIC:
        sign = np.float32(2) * y - np.float32(1)
        margin, likelier = predictor * sign, 1.0 / (exponential + 1.0)
        miss = maximum(exceeds(0.0, margin), exponential) * likelier
        loss = _log_one_plus(exponential) - minimum(margin, 0.0)
        return loss, miss * sign, exponential * likelier * likelier
    if kind == SQUARED:
        error = y - predictor
        return error * error * 0.5, error, predictor * 0.0 + 1.0
    expected = exponential * exposure
    return expected - predictor * y, y - expected, expected + 1e-20


@kernel
def evaluate(rows: Rows, n_cells: int, predictor: Table, target: Table, losses: Table) -> None:
    """Add up the loss by chunk and cell. `target` is left with the exponentials, for `linearise`.

    Two short loops run a third faster than one long one, which fills the processor's queue.
    """
    kind, y, exposure, weight, cell = rows
    for chunk in range((len(y) + CHUNK - 1) // CHUNK):
        start, stop = np.uintp(chunk * CHUNK), np.uintp(min((chunk + 1) * CHUNK, len(y)))
        for i in range(start, stop):
            target[i] = _exponential(kind, predictor[i])
        for k in range(n_cells):
            losses[chunk * n_cells + k] = zeros(losses)
        for i in range(start, stop):
            loss = _loss(kind, y[i], exposure[i], predictor[i], target[i])[0]
            losses[chunk * n_cells + cell[i]] += loss * weight[i]


@kernel
def linearise(
    rows: Rows,
    training: Table,
    predictor: Table,
    target: Table,
    working: Table,
    weights: Table,
    residual: Table,
    totals: Table,
) -> None:
    """Set up the least-squares problem at the `predictor` that was last evaluated."""
    kind, y, exposure, weight, cell = rows
    totals[RESIDUAL] = totals[WEIGHT] = zeros(totals)
    for start in range(0, len(y), BLOCK):
        residual_sum = weight_sum = zeros(totals)
        for i in range(np.uintp(start), np.uintp(min(start + BLOCK, len(y)))):
            now, counted = predictor[i], training[cell[i]] * weight[i]
            _, slope, curvature = _loss(kind, y[i], exposure[i], now, target[i])
            curvature = maximum(curvature, absolute(slope) * (1 / MAX_WORKING_RESIDUAL))
            step = slope / curvature
            working[i], weights[i] = step, curvature * counted
            target[i], residual[i] = now + step, slope * counted
            residual_sum += slope * counted
            weight_sum += curvature * counted
        totals[RESIDUAL] += residual_sum
        totals[WEIGHT] += weight_sum


@kernel
def gradient(columns: Columns, chosen: np.ndarray, residual: Table, out: Table) -> None:
    """The downward slope of the loss along each chosen column."""
    for j in chosen:
        rows, values = column(columns, j)
        half = len(rows) // 2
        first = second = zeros(residual)
        for pair in range(half):
            k = np.uintp(2 * pair)
            first += residual[rows[k]] * entry(values, k)
            second += residual[rows[k + U1]] * entry(values, k + U1)
        if len(rows) % 2:
            first += residual[rows[2 * half]] * entry(values, 2 * half)
        out[j] = first + second


@kernel
def exceeding(table: Table, penalty: Table, factor: Table, out: np.ndarray) -> None:
    """Mark the rows whose size is above `factor` times their penalty in some lane."""
    for j in range(len(out)):
        out[j] = any_positive(absolute(table[j]) - penalty[j] * factor[0])


@kernel
def steepest(n_columns: int, gradient: Table, penalty: Table, out: Table) -> None:
    """Each lane's largest gradient per unit of penalty, among the columns that have one."""
    most = zeros(out)
    for j in range(n_columns):
        ratio = absolute(gradient[j]) / maximum(penalty[j], 1e-20)
        most = maximum(most, ratio * exceeds(penalty[j], 0.0))
    out[0] = most


@inlined
def _along(
    rows: np.ndarray, values: np.ndarray, working: Table, weights: Table, totals: Table
) -> tuple[Vector, Vector, Vector]:
    """The slope and curvature along a centred column, and its weighted mean."""
    slope = total = square = zeros(working)
    for start in range(0, len(rows), BLOCK):
        block_rows, block_values = rows[start : start + BLOCK], values[start : start + BLOCK]
        block_slope = block_total = block_square = zeros(working)
        for k in range(len(block_rows)):
            x = entry(block_values, k)
            weighted = weights[block_rows[k]] * x
            block_slope += weighted * working[block_rows[k]]
            block_total += weighted
            block_square += weighted * x
        slope += block_slope
        total += block_total
        square += block_square
    mean = total / maximum(totals[WEIGHT], 1e-20)
    curvature = maximum(square - total * mean, square * 1e-6 + 1e-12)  # above rounding error
    return slope - totals[SHIFT] * total, curvature, mean


@inlined
def _move(
    rows: np.ndarray,
    values: np.ndarray,
    step: Vector,
    curvature: Vector,
    mean: Vector,
    working: Table,
    totals: Table,
) -> None:
    if any_positive(absolute(step)):
        for k in range(len(rows)):
            last = np.uintp(len(rows) - 1 - k)  # backwards: the last rows read are still cached
            working[rows[last]] -= step * entry(values, last)
        totals[SHIFT] -= step * mean
        totals[GAIN] += curvature * step * step


@inlined
def _clip(x: Vector, limit: Any) -> Vector:
    return minimum(maximum(x, 0.0 - limit), limit)


@kernel
def sweep(
    columns: Columns,
    chosen: np.ndarray,
    penalty: Table,
    strength: Table,
    coefficients: Table,
    working: Table,
    weights: Table,
    totals: Table,
) -> None:
    """One pass of coordinate descent: the intercept, then each chosen column."""
    totals[SHIFT] = _clip(totals[RESIDUAL] / maximum(totals[WEIGHT], 1e-20), MAX_WORKING_RESIDUAL)
    totals[GAIN] = totals[SHIFT] * totals[RESIDUAL]
    for j in chosen:
        rows, values = column(columns, j)
        slope, curvature, mean = _along(rows, values, working, weights, totals)
        pull = slope + curvature * coefficients[j]
        soft_thresholded = (pull - _clip(pull, penalty[j] * strength[0])) / curvature
        step = _clip(soft_thresholded - coefficients[j], MAX_STEP)
        coefficients[j] += step
        _move(rows, values, step, curvature, mean, working, totals)


@kernel
def exchange(
    pairs: np.ndarray,
    differences: Columns,
    penalty: Table,
    strength: Table,
    coefficients: Table,
    working: Table,
    weights: Table,
    totals: Table,
) -> None:
    """For each near-duplicate pair, the best step that adds to a what it takes from b."""
    for k in range(len(pairs)):
        a, b = pairs[k, 0], pairs[k, 1]
        if not any_positive(absolute(coefficients[a]) + absolute(coefficients[b])):
            continue
        rows, signs = column(differences, k)
        slope, curvature, mean = _along(rows, signs, working, weights, totals)
        # The penalty has a kink where either coefficient reaches zero. The minimum is at a kink,
        # or in one of the three smooth pieces that the kinks divide the line into.
        kink_a, kink_b = 0.0 - coefficients[a], coefficients[b]
        cost_a, cost_b = penalty[a] * strength[0], penalty[b] * strength[0]
        cost_between = (cost_a - cost_b) * (exceeds(kink_b, kink_a) * 2.0 - 1.0)
        below = minimum((slope + cost_a + cost_b) / curvature, minimum(kink_a, kink_b))
        between = minimum((slope - cost_between) / curvature, maximum(kink_a, kink_b))
        above = (slope - cost_a - cost_b) / curvature
        step = _clip(maximum(maximum(below, between), above), MAX_STEP)
        coefficients[a] += step
        coefficients[b] -= step
        _move(rows, signs, step, curvature, mean, working, totals)


@kernel
def predict(n_rows: int, target: Table, working: Table, totals: Table, out: Table) -> None:
    """The linear predictor after a sweep."""
    for i in range(n_rows):
        out[i] = target[i] - working[i] + totals[SHIFT]


@kernel
def extend(n_rows: int, table: Table, anchor: Table, factor: Table, out: Table) -> None:
    """Go on along the line from `anchor` through `table`; a negative factor goes back."""
    for i in range(n_rows):
        out[i] = table[i] + (table[i] - anchor[i]) * factor[0]


@kernel
def add_products(columns: Columns, coefficients: Table, predictor: Table) -> None:
    for j in range(len(columns.starts) - 1):
        if any_positive(absolute(coefficients[j])):
            rows, values = column(columns, j)
            for k in range(len(rows)):
                predictor[rows[k]] += coefficients[j] * entry(values, k)


@kernel
def sum_penalties(n_columns: int, coefficients: Table, penalty: Table, out: Table) -> None:
    total = zeros(out)
    for j in range(n_columns):
        total += absolute(coefficients[j]) * penalty[j]
    out[0] = total
