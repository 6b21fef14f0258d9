import numpy as np
import pytest
import scipy.sparse as sp

from omop_dml.stats.design.tidy import informative_columns
from omop_dml.stats.diagnostics.overlap import GiveAway, find_give_aways


def test_rare_constant_and_duplicate_columns_go():
    rows = np.arange(5000)
    columns = {
        "empty": rows < 0,
        "rare": rows < 4,
        "kept at one in a thousand": rows < 5,
        "everyone": rows >= 0,
        "constant": np.full(5000, 7),
        "kept though everyone has it": rows + 1,
        "kept as the first of two": rows % 2,
        "duplicate": rows % 2,
        "kept with other values": rows % 2 * 2,
        "kept with other rows": (rows + 1) % 2,
    }
    kept = informative_columns(sp.csc_array(np.column_stack(list(columns.values())), dtype="f4"))
    assert [list(columns)[j] for j in kept] == [name for name in columns if "kept" in name]


@pytest.mark.parametrize(
    ("target", "comparator", "flagged"),
    [
        ((246, 410), (0, 80), True),  # the plain correlation is only 0.44
        ((0, 410), (48, 80), True),
        ((45, 50), (200, 20_000), True),  # and here 0.40
        ((1000, 1000), (500, 1000), True),  # lacking it is what tells
        ((950, 1000), (50, 1000), True),
        ((800, 1000), (200, 1000), False),  # a strong confounder, but with overlap
        ((100, 1000), (0, 1000), False),
        ((2, 3), (10, 500), False),  # chance
    ],
)
def test_give_aways(target, comparator, flagged):
    marker = np.concatenate([np.arange(n) < count for count, n in (target, comparator)])
    treatment = np.arange(len(marker)) < target[1]
    noise = np.random.default_rng(0).random((len(marker), 50)) < 0.1
    found = find_give_aways(sp.csc_array(np.column_stack([noise, marker]), dtype="f4"), treatment)
    assert found == [GiveAway(50, None, target[0], comparator[0])] * flagged


def test_a_continuous_give_away():
    treatment = np.arange(1000) < 100
    age = np.where(treatment, 70, 30) + np.arange(1000) % 20
    [found] = find_give_aways(sp.csc_array(age[:, None], dtype="f4"), treatment)
    assert found == GiveAway(0, 49, 100, 0)
    assert not find_give_aways(
        sp.csc_array(age[:, None] % 20 + 5 * treatment[:, None], dtype="f4"), treatment
    )
