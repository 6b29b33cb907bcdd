from collections import Counter
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from relayforest.protocol.counts import Counts

ENTRIES = st.lists(st.tuples(st.integers(0, 9000), st.integers(1, 50)), max_size=12)


@given(st.lists(ENTRIES, min_size=1, max_size=9), st.sampled_from([0, 10, 1000]))
def test_a_total_is_the_plain_sum_however_many_entries_are_added_at_once(sites, at_once):
    expected = Counter()
    for cell, value in (entry for entries in sites for entry in entries):
        expected[cell] += value
    parts = [Counts.of_pairs([np.array(entries, np.int64).reshape(-1, 2)]) for entries in sites]
    with patch("relayforest.protocol.counts._MAX_ENTRIES_AT_ONCE", at_once):
        assert list(zip(*Counts.total(parts), strict=True)) == sorted(expected.items())
