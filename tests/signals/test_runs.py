import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from volterrakit.signals import runs as rows

masks = st.lists(st.booleans(), min_size=40, max_size=40).map(np.array)


def listed(runs):
    return [row for start, end in runs for row in range(start, end)]


@given(masks, masks, st.integers(0, 40), st.integers(0, 40))
def test_set_operations(a, b, start, end):
    runs, every = rows.from_mask(a), np.flatnonzero(a)
    assert listed(runs) == rows.indices(runs).tolist() == every.tolist()
    assert listed(rows.subtract(runs, rows.from_mask(b))) == np.flatnonzero(a & ~b).tolist()
    assert listed(rows.clip(runs, start, end)) == [row for row in every if start <= row < end]


@given(masks.filter(np.any), st.integers(1, 7))
def test_cut_and_spread(mask, n):
    runs, every = rows.from_mask(mask), np.flatnonzero(mask).tolist()
    parts = [listed(part) for part in rows.cut(runs, np.arange(1, n) * len(every) // n)]
    assert [row for part in parts for row in part] == every
    assert np.ptp(list(map(len, parts))) <= 1
    sample = listed(rows.spread(runs, n))
    assert len(set(sample)) == min(n, len(every))
    assert set(sample) <= set(every)
    assert n == 1 or (sample[0], sample[-1]) == (every[0], every[-1])
