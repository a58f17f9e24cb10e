"""The package's logger. By default it writes messages of level INFO and above to stderr."""

import logging
import sys


class _DefaultHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which notebooks and tests replace."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


logger = logging.getLogger("vecstudy")
logger.addHandler(_DefaultHandler())
logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)
