"""Steps and bends in continuous columns. With them, a linear model can take any shape in each."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from omop_dml.stats.design.columns import Design

# The most telling come first, as a design with very many such columns takes only those.
STEP_CENTILES = np.array([50, 20, 80, 5, 95, 35, 65, 10, 90, 2, 98, 27, 73, 42, 58]) / 100
BEND_CENTILES = np.array([30, 70, 10, 90, 2, 98]) / 100
COLUMNS_IN_FULL = 100  # beyond so many, each gets fewer cuts
FEWEST_CUTS = 2
MIN_ROWS = 10  # on a cut's smaller side
MIN_CODES = 10  # the number of so few says nothing that they do not


def steps_and_bends(design: Design) -> Design:
    """In each column that is no indicator, and in the number of indicators that a row has."""
    is_valued, counts = design.is_valued, np.diff(design.columns.starts)
    chosen = np.flatnonzero(is_valued & (counts > STEP_CENTILES.min() * design.n_rows))
    share = COLUMNS_IN_FULL / max(len(chosen), 1)
    for_steps, for_bends = (
        centiles[: max(int(share * len(centiles)), FEWEST_CUTS)]
        for centiles in (STEP_CENTILES, BEND_CENTILES)
    )
    stepped, bent = [], []
    for values in _continuous(design, chosen):
        in_order = np.sort(values)
        if not ((in_order > in_order[:1]) & (in_order < in_order[-1:])).any():
            continue  # with two values, it is a step already
        stepped += [rows for rows, _ in _sides(values, in_order, for_steps)]
        bent += [
            (rows, abs(values[rows] - cut)) for rows, cut in _sides(values, in_order, for_bends)
        ]
    steps = Design.of_indicators(stepped, design.n_rows)
    if not (bent := [(rows, beyond) for rows, beyond in bent if np.ptp(beyond)]):
        return steps
    rows, beyond = map(np.concatenate, zip(*bent, strict=True))
    starts = np.cumsum([0, *(len(own) for own, _ in bent)])
    return steps.beside(Design.of(sp.csc_array((beyond, rows, starts), (design.n_rows, len(bent)))))


def _continuous(design: Design, chosen: np.ndarray) -> Iterator[np.ndarray]:
    yield from map(design.column, chosen)
    if (is_code := ~design.is_valued).sum() >= MIN_CODES:
        yield design.times(np.sign(design.scale) * is_code)


def _sides(
    values: np.ndarray, in_order: np.ndarray, centiles: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """The rows on the smaller side of each cut, which keeps a column sparse, and the nearest value
    on the other side.
    """
    n, places = len(values), centiles * len(values)
    # A cut that falls among equal values goes to the nearer end of them.
    cuts = in_order[places.astype(int)]
    before, after = (np.searchsorted(in_order, cuts, side) for side in ("left", "right"))
    for n_below in np.unique(np.where(before + after > 2 * places, before, after)):
        if MIN_ROWS <= n_below <= n / 2:
            yield np.flatnonzero(values < in_order[n_below]), in_order[n_below]
        elif MIN_ROWS <= n - n_below < n / 2:
            yield np.flatnonzero(values > in_order[n_below - 1]), in_order[n_below - 1]
