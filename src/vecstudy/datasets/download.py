"""Resumable download of one large file."""

import hashlib
import http.client
import urllib.error
import urllib.request
from email.message import Message
from pathlib import Path

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from vecstudy.atomic_io import write_bytes


def download_file(url: str, path: Path, checksum: str | None) -> None:
    """Download `url` to `path` and verify `checksum`, such as "sha256:1f0a...".

    Raises:
        OSError: On failure. A file with a checksum mismatch is deleted; a partial file is kept for resumption.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _resume_download(url, path)
    except urllib.error.HTTPError as error:
        if error.code != 416:  # Range Not Satisfiable: the file is already complete
            raise
    except http.client.HTTPException as error:
        raise OSError(f"the HTTP response is incomplete or malformed ({error!r})") from error
    if checksum:
        algorithm, expected_digest = checksum.split(":")
        with path.open("rb") as file:
            actual_digest = hashlib.file_digest(file, algorithm).hexdigest()
        if actual_digest != expected_digest:
            path.unlink()
            _get_validator_path(path).unlink(missing_ok=True)
            raise OSError(f"its {algorithm} checksum is {actual_digest}, not the published {expected_digest}")


def _resume_download(url: str, path: Path) -> None:
    """Resume a partial file only with `If-Range`, so that the server sends a modified file from byte 0."""
    validator_path = _get_validator_path(path)
    validator = validator_path.read_text("utf-8") if validator_path.exists() else ""
    offset = path.stat().st_size if path.exists() and validator else 0
    request = urllib.request.Request(
        url, headers={"Range": f"bytes={offset}-", "If-Range": validator} if offset else {}
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        if offset and response.status == 206 and _get_validator(response.headers) not in ("", validator):
            # The server ignored `If-Range`.
            validator_path.unlink(missing_ok=True)
            return _resume_download(url, path)
        if response.status != 206:  # the file has changed, or the server ignores `Range`
            offset = 0
            path.unlink(missing_ok=True)
            write_bytes(validator_path, _get_validator(response.headers).encode())
        total_bytes, console = response.length and offset + response.length, Console(stderr=True)
        columns = (*Progress.get_default_columns(), DownloadColumn())
        with (
            path.open("ab" if offset else "wb") as file,
            Progress(*columns, console=console, transient=True) as progress,
        ):
            task = progress.add_task(path.name, total=total_bytes, completed=offset)
            while block := response.read(2**20):
                progress.advance(task, file.write(block))
    if total_bytes and path.stat().st_size < total_bytes:
        raise OSError(f"the connection closed after {path.stat().st_size:,} of {total_bytes:,} bytes")


def _get_validator_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.validator")


def _get_validator(headers: Message) -> str:
    """Return the strong ETag, or else the Last-Modified date: `If-Range` does not accept a weak ETag."""
    etag = headers.get("ETag", "")
    return etag if etag.startswith('"') else headers.get("Last-Modified", "")
