import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from relayforest.threads import Workers, one_blas_thread


@pytest.mark.parametrize("method", [Workers.shares, Workers.tapering_shares])
@given(st.integers(1, 9), st.integers(1, 300), st.integers(1, 5000), st.integers(1, 9000))
def test_shares_hold_each_item_once_and_in_order(method, n_threads, n_items, cost, least):
    shares = method(Workers(n_threads), n_items, cost, least, 20 * least)
    assert [item for share in shares for item in range(n_items)[share]] == list(range(n_items))
    assert all(share.start < share.stop for share in shares)


def test_numpy_gets_its_threads_back_when_the_last_of_two_overlapping_trainings_ends():
    def counts():
        return {one["num_threads"] for one in threadpool_info() if "numpy" in one["filepath"]}

    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, "blas"):
        before = counts()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() == before


@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_work_that_is_begun_gives_its_results_or_its_first_error_when_it_is_finished(n_threads):
    assert Workers(n_threads).begin(abs, range(-9, 0))() == [*range(9, 0, -1)]
    finish = Workers(n_threads).begin(int, ["1", "a", "b"])
    with pytest.raises(ValueError, match="'a'"):
        finish()


def test_work_that_is_begun_goes_on_without_the_caller():
    done = threading.Event()
    Workers(2).begin(threading.Event.set, [done])
    assert done.wait(60)
