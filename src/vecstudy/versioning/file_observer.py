"""Record which user files the observed code imports or reads."""

import builtins
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, ClassVar

from vecstudy.paths import get_cache_directory, get_data_directory, get_project_root
from vecstudy.versioning.hashing import hash_file
from vecstudy.versioning.libraries import is_library_path
from vecstudy.versioning.output_backups import back_up_output

SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib")
# These read source files and their own caches, for tracebacks and compilers.
IGNORED_READERS = ("linecache", "importlib.metadata", "torch._dynamo", "torch._inductor", "triton")
WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
LOOKUP_FUNCTIONS = ("exists", "isfile", "is_file", "isdir", "is_dir", "listdir", "scandir", "iterdir")
_thread_state = threading.local()


class FileObserver:
    """Records file accesses. `hashes` maps each absolute path read before any write to its hash at the last read."""

    active: ClassVar["FileObserver | None"] = None

    def __init__(self, model_path: str):
        self.model_path = model_path
        self.hashes: dict[str, str] = {}
        self.written_paths: set[str] = set()
        self.argument_paths: set[str] = set()  # files that were passed to a library
        self.looked_up_paths: set[str] = set()  # their existence or entries may affect which files are read
        self.model_threads: set[threading.Thread] = set()  # started by the observed code
        self.other_threads: set[threading.Thread] = set()  # such as the checkpoint writers; not observed
        store_directories = [get_data_directory() / "runs", get_project_root() / "book" / "results"]
        store_directories += [get_cache_directory() / name for name in ("cache", "sources")]
        prefixes = [os.path.join(directory, "") for directory in (*SYSTEM_DIRECTORIES, *map(str, store_directories))]
        prefixes += [str(path) for path in Path.home().glob(".*")]  # libraries' caches and configuration
        self.ignored_prefixes = tuple(prefix for prefix in prefixes if not model_path.startswith(prefix))

    @contextlib.contextmanager
    def observe_opens(self) -> Iterator[None]:
        """Record `open` audit events, which cover imports and most libraries' reads."""
        _install_audit_hook()
        initial_threads = set(threading.enumerate())
        self.other_threads = initial_threads - self.model_threads - {threading.current_thread()}
        previous, FileObserver.active = FileObserver.active, self
        try:
            yield
        finally:
            FileObserver.active = previous
            self.model_threads = set(threading.enumerate()) - (initial_threads - self.model_threads)

    @contextlib.contextmanager
    def observe_arguments(self) -> Iterator[None]:
        """Also record a file as read if user code passes its path as the first argument of a library function.

        safetensors, h5py and OpenCV open files in native code, which raises no audit event.
        """

        def record_call(code: CodeType, _offset: int, function: object, argument: object) -> object:
            if is_library_path(code.co_filename):
                return sys.monitoring.DISABLE
            if FileObserver.active is self and isinstance(argument, str | Path):
                path = os.path.abspath(argument)
                if getattr(function, "__name__", None) in LOOKUP_FUNCTIONS:
                    self.looked_up_paths.add(path)
                elif not _is_standard_function(function) and not self._is_ignored(path) and os.path.isfile(path):
                    self.argument_paths.add(path)
            return None

        tool_id = next(tool_id for tool_id in (4, 3, 5, 2) if not sys.monitoring.get_tool(tool_id))
        sys.monitoring.use_tool_id(tool_id, "vecstudy")
        sys.monitoring.register_callback(tool_id, sys.monitoring.events.CALL, record_call)
        sys.monitoring.set_events(tool_id, sys.monitoring.events.CALL)
        try:
            yield
        finally:
            sys.monitoring.set_events(tool_id, 0)
            sys.monitoring.free_tool_id(tool_id)

    def hash_inputs(self) -> dict[str, str]:
        """Return the hashes of the files read, by path, excluding files whose content a later write changed."""
        with _pause_observation():
            inputs = {
                path: digest
                for path, digest in self.hashes.items()
                if path not in self.written_paths or digest == hash_file(path)
            }
            return inputs | {path: hash_file(path) for path in sorted(self.argument_paths - self.written_paths)}

    def record_open(self, name: str | bytes | os.PathLike, is_write: bool) -> None:
        """Record a read or write of the file `name`, unless it is ignored or has already been written."""
        path = os.path.abspath(os.fsdecode(name))
        if self._is_ignored(path) or path in self.written_paths:
            return
        if is_write:
            self.written_paths.add(path)
            if path not in self.hashes:
                back_up_output(path)
        elif not os.path.isfile(path):
            self.looked_up_paths.add(path)
        else:
            with _pause_observation():  # hashing opens the file too
                self.hashes[path] = hash_file(path)

    def _is_ignored(self, path: str) -> bool:
        return is_library_path(path) or path.startswith(self.ignored_prefixes)


@contextlib.contextmanager
def _pause_observation() -> Iterator[None]:
    """Suspend observation in the current thread only."""
    _thread_state.is_paused = True
    try:
        yield
    finally:
        _thread_state.is_paused = False


def _is_standard_function(function: object) -> bool:
    """Test for a standard library callable. Rust classes such as `safe_open` also report the module "builtins"."""
    module_name = getattr(function, "__module__", None)
    if module_name == "builtins":
        return getattr(builtins, getattr(function, "__name__", ""), None) is function
    return module_name is None or str(module_name).partition(".")[0] in sys.stdlib_module_names


@functools.cache
def _install_audit_hook() -> None:
    """Install the hook once per process, since an audit hook cannot be removed."""

    def record_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and (observer := FileObserver.active):
            if getattr(_thread_state, "is_paused", False) or threading.current_thread() in observer.other_threads:
                return
            name, _, flags = arguments
            if not isinstance(name, int) and not _is_library_access(sys._getframe(1)):
                observer.record_open(name, is_write=bool(flags & WRITE_FLAGS))

    sys.addaudithook(record_event)


def _is_library_access(frame: FrameType | None) -> bool:
    """Return whether a library opens the file for internal use. Its import-time reads depend on earlier imports."""
    while frame and is_library_path(frame.f_code.co_filename):
        if frame.f_code.co_name == "<module>" or str(frame.f_globals.get("__name__")).startswith(IGNORED_READERS):
            return True
        if frame.f_globals.get("__name__") == "vecstudy.models.custom_model":  # outer frames are the model's callers
            return False
        frame = frame.f_back
    return False
