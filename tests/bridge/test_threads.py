"""A fit runs on one BLAS thread, and leaves the user's setting as it was."""

import pytest
from threadpoolctl import threadpool_limits

from panelproof.engines import threads
from panelproof.estimators.common.checking import run_checked


def counts():
    return {library["num_threads"] for library in threads._blas().info()}


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, "blas"):
        if counts() != {2}:
            pytest.skip("This BLAS has no threads to set")
        yield
        assert counts() == {2}


def test_an_engine_gets_one_thread_but_for_large_work():
    def engine():
        with threads.blas_threads_for(1e12):
            large = counts()
        with threads.blas_threads_for(1e6):
            return large, counts()

    assert run_checked("python", False, in_r=None, in_python=engine, compare=None).answer == ({2}, {1})
    assert engine() == ({2}, {2})


def test_fits_that_overlap_keep_the_limit_until_the_last_ends():
    first, second = threads.one_blas_thread(), threads.one_blas_thread()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert counts() == {1}
