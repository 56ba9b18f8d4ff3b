from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

from tensorflow_free_tl.blocks.threads import serial_blas, thread_count


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_limits_that_overlap_on_two_threads_leave_blas_as_it_was():
    count, before = thread_count(), blas_threads()
    first, second = serial_blas(), serial_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        assert (blas_threads(), thread_count()) == ({1}, count)
        one.submit(first.__exit__, None, None, None).result()
        other.submit(second.__exit__, None, None, None).result()
        assert (blas_threads(), thread_count()) == (before, count)
