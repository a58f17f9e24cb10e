"""CPU settings for one thread per job and one job per core."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

import torch
from threadpoolctl import threadpool_limits

from vecstudy.precision import disable_tf32


@contextlib.contextmanager
def limit_threads() -> Iterator[None]:
    """Run the block on one thread, with denormals flushed to zero and TF32 disabled.

    Multithreading gives little speedup on small tensors, is very slow when other processes compete for the cores, and
    makes rounding depend on the thread count.
    """
    if platform.libc_ver()[0] == "glibc":  # retain freed memory: page faults can take a third of the step time
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with threadpool_limits(1), disable_tf32():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(thread_count)


def get_cpu_count() -> int:
    """Return the number of cores available to this process. `LOKY_MAX_CPU_COUNT` limits it."""
    from joblib import cpu_count

    return cpu_count()
