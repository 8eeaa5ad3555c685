"""One plain error for whatever a library meets in a damaged file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

INCOMPLETE = "the file is incomplete"
COLOUR = "the file holds colour images, and they must be greyscale"


@contextmanager
def reading(kind: str, logger: str) -> Iterator[list[logging.LogRecord]]:
    """Around calls to a library, which may raise anything. What it logs is handed over, and its
    warnings, which can quote a patient's header, are not shown."""
    records: list[logging.LogRecord] = []
    keep: Any = records.append  # it returns None, so the record goes no further
    logging.getLogger(logger).addFilter(keep)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield records
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(
            f"{INCOMPLETE} or damaged, or is not {kind} ({str(error)[:200] or repr(error)})"
        ) from error
    finally:
        logging.getLogger(logger).removeFilter(keep)
