"""Worker processes that exit with their parent."""

import os
import threading
import time
from typing import Any

from joblib.externals import loky


def create_process_pool(process_count: int) -> Any:
    """Create a loky executor whose processes use one OpenMP thread each, and exit when this process does."""
    return loky.ProcessPoolExecutor(
        process_count, initializer=_exit_with_parent, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": "1"}
    )


def _exit_with_parent(parent_pid: int) -> None:
    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()
