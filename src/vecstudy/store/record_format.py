"""Serialization and validation of records."""

import json
from typing import Any

from vecstudy.errors import StudyError
from vecstudy.metrics.protocol import SCORES
from vecstudy.spec import PROFILE_NAMES, Record, Spec
from vecstudy.store.migrations import get_scoring_version

FORMAT = 3
_COMMON_ENTRIES = dict.fromkeys(("loss", "seconds", "environment"), dict)
_SCORE_ENTRIES = dict.fromkeys(("rescaled", "labels", "nonlinear", "reconstruction"), dict)
REQUIRED_ENTRIES: dict[str, dict[str, Any]] = {
    "failed": _COMMON_ENTRIES | {"failure": str},
    "done": _COMMON_ENTRIES | _SCORE_ENTRIES | {"curve": list, "factor_names": list},
}


class CorruptRecordError(StudyError):
    pass


def serialize_record(record: Record) -> bytes:
    """Encode `record` as JSON with one line per entry, so that records diff and merge by line."""
    lines = (f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in record.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def parse_record(content: bytes, source: str) -> Record:
    """Parse and validate `content`, or raise `CorruptRecordError`. `source` names the file in error messages."""
    try:
        record = json.loads(content)
        if record["format"] <= FORMAT:
            spec = Spec(**record["spec"])
            if spec.key != record["key"] or spec.profile not in PROFILE_NAMES:
                raise ValueError("its key does not match its spec")
            if not all(
                isinstance(record[name], expected_type)
                for name, expected_type in REQUIRED_ENTRIES[record["status"]].items()
            ):
                raise ValueError("an entry has the wrong type")
            if not all(isinstance(record["scores"][name], float | int | None) for name in SCORES):
                raise ValueError("a score is not a number")
            if not isinstance(record.get("display_name", ""), str):
                raise ValueError("its display name is not a string")
            get_scoring_version(record)
            return record
    except (ValueError, KeyError, TypeError) as error:
        raise CorruptRecordError(f"{source} is not a valid run record ({type(error).__name__}: {error}).") from error
    raise StudyError(
        f"{source} has record format {record['format']}; this release reads up to {FORMAT}. Upgrade vecstudy."
    )
