"""File hashes. Hashes of Python source ignore comments, docstrings, formatting and the Python version."""

import ast
import functools
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Stamp = tuple[int, int, int] | None


def get_stamp(path: str) -> Stamp:
    """Return (size, mtime, ctime), or None if `stat` fails. A directory's changes when entries are added or removed."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def hash_file(path: str) -> str:
    """Return the content hash of `path`, or "missing". The result is cached until the file's stamp changes."""
    return _hash_file(path, stamp) if (stamp := get_stamp(path)) else "missing"


@functools.cache
def _hash_file(path: str, _stamp: Stamp) -> str:
    with open(path, "rb") as file:
        return (
            hash_source(file.read()) if path.endswith(".py") else hashlib.file_digest(file, "sha256").hexdigest()[:16]
        )


@functools.cache
def hash_source(source: bytes) -> str:
    """Hash the AST of `source`, or its bytes if it cannot be parsed."""
    try:
        return hash_json(list(_serialize_node(ast.parse(source))))
    except (SyntaxError, ValueError):
        return hash_json(source.hex())


def hash_json(value: Any) -> str:
    """Return the first 16 hex digits of the SHA-256 of `value` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _serialize_node(node: Any) -> Iterator[str]:
    """Yield the tokens of an AST, omitting empty fields because new Python versions add them."""
    if isinstance(node, list):
        for item in node:
            if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)):  # a docstring
                yield from _serialize_node(item)
    elif isinstance(node, ast.Constant):
        yield ascii(node.value)
    elif isinstance(node, ast.JoinedStr):  # Python 3.12 puts empty parts into a format specification
        yield from (
            "JoinedStr",
            *_serialize_node([part for part in node.values if getattr(part, "value", None) != ""]),
            ")",
        )
    elif isinstance(node, ast.AST):
        yield type(node).__name__
        for name, value in ast.iter_fields(node):
            if value:
                yield name
                yield from _serialize_node(value)
        yield ")"
    else:
        yield ascii(node)


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 hex digest of `path`. The result is cached until the file's stamp changes."""
    return _compute_sha256(path, get_stamp(str(path)))


@functools.cache
def _compute_sha256(path: Path, _stamp: Stamp) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
