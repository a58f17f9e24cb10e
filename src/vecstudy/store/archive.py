"""Export and import runs as a zip archive."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath

from vecstudy.atomic_io import require_disk_space, write_atomically, write_bytes
from vecstudy.errors import StudyError, translate_read_errors
from vecstudy.spec import Record, Spec
from vecstudy.store.migrations import get_scoring_version
from vecstudy.store.record_format import parse_record, serialize_record
from vecstudy.store.run_store import Store, get_origin
from vecstudy.store.suffixes import CODES_SUFFIX, IMPORTED_SOURCE_SUFFIX, SNAPSHOTS_SUFFIX, SOURCE_SUFFIX

MAX_RECORD_BYTES = 64 * 2**20
WEIGHT_SUFFIXES = (".safetensors", SNAPSHOTS_SUFFIX)
ATTACHMENT_SUFFIXES = (".png", CODES_SUFFIX, *WEIGHT_SUFFIXES, SOURCE_SUFFIX)
SHIPPED_PREFIX = "shipped/"


def export_archive(
    store: Store, path: Path, profile: str | None = None, weights: bool = True, codes: bool = True
) -> int:
    """Write the runs of `profile`, or of all profiles, to `path`. Return the record count.

    `weights` includes the weights and each custom model's source, and `codes` the code samples. An existing archive is
    replaced only if the new one contains all of its members.
    """
    excluded_suffixes = [*WEIGHT_SUFFIXES, SOURCE_SUFFIX] * (not weights) + [CODES_SUFFIX] * (not codes)
    suffixes = [".json", *(suffix for suffix in ATTACHMENT_SUFFIXES if suffix not in excluded_suffixes)]
    members: dict[str, Path] = {}
    records = list(store.list_records(profile))
    for record_path, record in records:
        prefix = "" if record_path.is_relative_to(store.user_directory) else SHIPPED_PREFIX
        for suffix in suffixes:
            for stored_suffix in (IMPORTED_SOURCE_SUFFIX, suffix) if suffix == SOURCE_SUFFIX else (suffix,):
                if (file_path := record_path.with_suffix(stored_suffix)).exists():
                    members[f"{prefix}{record['spec']['profile']}/{record['key']}{suffix}"] = file_path
    if path.exists() and not _is_subset(path, members):
        raise StudyError(
            f"{path} exists and has content that this export lacks, so it was left alone. Choose another name."
        )
    if not records:
        raise StudyError(f"There are no {profile or 'stored'} runs to export.")
    with (
        write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", strict_timestamps=False) as archive,
    ):
        for name, file_path in members.items():
            archive.write(file_path, name, zipfile.ZIP_DEFLATED if name.endswith(".json") else zipfile.ZIP_STORED)
    return len(records)


def _is_subset(path: Path, members: dict[str, Path]) -> bool:
    """Whether each member of the archive `path` equals one of `members`. Archives of 0.2.0 have no `shipped/`."""
    if not zipfile.is_zipfile(path):
        return False
    with translate_read_errors(path), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            files = (
                members.get(prefix + member.filename.removeprefix(SHIPPED_PREFIX)) for prefix in ("", SHIPPED_PREFIX)
            )
            candidates = (file for file in files if file and file.stat().st_size == member.file_size)
            if not any(file.read_bytes() == archive.read(member) for file in candidates):
                return False
    return True


def import_archive(store: Store, path: Path) -> tuple[int, int, list[Spec]]:
    """Merge the archive `path` into `store`. Return the counts of new and existing records, and the conflicting specs.

    The whole archive is validated before the first write. A record's path is derived from its validated content, never
    from its member name, and no stored record is lost.
    """
    if not path.is_file():
        raise StudyError(f"There is no file {path}.")
    with translate_read_errors(path), zipfile.ZipFile(path) as archive:
        records = _read_records(archive, path)
        require_disk_space(store.root, sum(member.file_size for member in archive.infolist()))
        if corrupt_member := archive.testzip():
            raise StudyError(f"{corrupt_member!r} in {path.name} is damaged, so nothing was imported.")
        outcomes = [_merge_run(store, archive, name, record) for name, record in records.items()]
    results = zip(records.values(), outcomes, strict=True)
    conflicts = [Spec(**record["spec"]) for record, outcome in results if outcome == "conflict"]
    return outcomes.count("new"), outcomes.count("present"), conflicts


def _read_records(archive: zipfile.ZipFile, path: Path) -> dict[str, Record]:
    """Return the validated records by member name."""
    records = {}
    for member in archive.infolist():
        if (name := member.filename).endswith(".json") and not PurePosixPath(name).name.startswith("."):
            if member.file_size > MAX_RECORD_BYTES:
                raise StudyError(f"{name!r} in {path.name} has {member.file_size:,} bytes, too many for a record.")
            records[name] = parse_record(archive.read(member), f"{name!r} in {path.name}")
    if not records:
        raise StudyError(f"{path.name} holds no run records.")
    return records


def _merge_run(store: Store, archive: zipfile.ZipFile, member_name: str, record: Record) -> str:
    """Merge the run whose record is the member `member_name`. Return "new", "present" or "conflict"."""
    spec = Spec(**record["spec"])
    existing_record, local_record = store.read_record(spec), Store(store.root, shipped=False).read_record(spec)
    if local_record == record:  # an earlier import may have omitted the weights
        _extract_attachments(store, archive, member_name, spec, overwrite=False)
        return "present"
    if existing_record and (
        member_name.startswith(SHIPPED_PREFIX) or (get_origin(record) == "shipped" and local_record)
    ):
        return "present"
    if existing_record and not local_record and _is_same_training(existing_record, record):
        has_weights = member_name.removesuffix(".json") + ".safetensors" in archive.NameToInfo
        if get_scoring_version(record) <= get_scoring_version(existing_record) and (
            store.find_file(spec, ".safetensors") or not has_weights
        ):
            return "present"
    if local_record:
        if not _is_same_training(local_record, record) or get_scoring_version(local_record) == get_scoring_version(
            record
        ):
            return "conflict"
        older, newer = sorted([local_record, record], key=get_scoring_version)
        write_bytes(store.get_path(spec, f".json.scoring-{get_scoring_version(older)}"), serialize_record(older))
        if newer is local_record:
            _extract_attachments(store, archive, member_name, spec, overwrite=False)
            return "present"
    else:
        for suffix in ATTACHMENT_SUFFIXES:  # orphans of a killed worker, which its checkpoint can regenerate
            store.get_path(spec, suffix).unlink(missing_ok=True)
    _extract_attachments(store, archive, member_name, spec, overwrite=True)
    store.write_record(record)
    return "new"


def _is_same_training(a: Record, b: Record) -> bool:
    return all(a[name] == b[name] for name in ("loss", "environment"))


def _extract_attachments(store: Store, archive: zipfile.ZipFile, member_name: str, spec: Spec, overwrite: bool) -> None:
    """A model's source is stored with `IMPORTED_SOURCE_SUFFIX`, so that it is never executed."""
    for suffix in ATTACHMENT_SUFFIXES:
        member = archive.NameToInfo.get(member_name.removesuffix(".json") + suffix)
        destination = store.get_path(spec, IMPORTED_SOURCE_SUFFIX if suffix == SOURCE_SUFFIX else suffix)
        if member and (overwrite or not destination.exists()):
            with (
                write_atomically(destination) as temporary_path,
                archive.open(member) as source,
                temporary_path.open("wb") as file,
            ):
                shutil.copyfileobj(source, file)
