"""The options of `--slurm NAME=VALUE`, with the types that `submitit.SlurmExecutor` needs."""

import math
import re
import shlex
from collections.abc import Iterable
from typing import Any

from vecstudy.errors import StudyError

INTEGER_OPTIONS = (
    "nodes",
    "ntasks_per_node",
    "cpus_per_task",
    "cpus_per_gpu",
    "num_gpus",
    "signal_delay_s",
    "array_parallelism",
)
BOOLEAN_OPTIONS = ("use_srun", "stderr_to_stdout")
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
MEMORY_OPTIONS = ("mem", "mem_per_cpu", "mem_per_gpu")
GPU_OPTIONS = ("gpus_per_node", "gpus_per_task", "num_gpus", "gres")


def parse_options(pairs: Iterable[str]) -> dict[str, Any]:
    """Parse NAME=VALUE `pairs`. A None value is kept, to suppress the option's default. List options may repeat."""
    options: dict[str, Any] = {}
    for pair in pairs:
        name, separator, text = (part.strip() for part in pair.partition("="))
        name = name.lstrip("-").replace("-", "_")
        if not separator:
            raise StudyError(f"Give --slurm as NAME=VALUE; got {pair!r}.")
        try:
            value = None if text.lower() in ("none", "") else _parse_value(name, text)
        except ValueError as error:
            raise StudyError(f"--slurm {name}={text}: {error}.") from error
        if isinstance(value, list):
            value = (options.get(name) or []) + value
        elif isinstance(value, dict):
            value = (options.get(name) or {}) | value
        elif name in options:
            raise StudyError(f"--slurm {name} is given twice.")
        options[name] = value
    return options


def _parse_value(name: str, text: str) -> Any:
    if name == "time":
        return _parse_minutes(text)
    if name in ("setup", "teardown"):
        return [text]
    if name == "srun_args":
        return shlex.split(text)
    if name == "additional_parameters":
        flag, separator, value = text.partition("=")
        if not re.fullmatch(r"[\w-]+", flag):
            raise ValueError("give one option of sbatch, as FLAG or FLAG=VALUE")
        return {flag.lstrip("-"): value if separator else True}
    if name == "exclusive":  # submitit would write False as `--exclusive=False`; Slurm also takes "user" and "mcs"
        return BOOLEANS.get(text.lower(), text) or None
    if name in BOOLEAN_OPTIONS:
        if text.lower() not in BOOLEANS:
            raise ValueError("the value must be true or false")
        return BOOLEANS[text.lower()]
    if name in INTEGER_OPTIONS and not text.isdecimal():
        raise ValueError("the value must be an integer")
    return int(text) if text.isdecimal() and (name in INTEGER_OPTIONS or name in GPU_OPTIONS) else text


def _parse_minutes(text: str) -> int:
    """Any of sbatch's formats: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Seconds round up."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text)):
        raise ValueError("the value must be minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS")
    fields = [int(field) for field in match[2].split(":")]
    unit_seconds = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    seconds = 86400 * int(match[1] or 0) + sum(field * unit for field, unit in zip(fields, unit_seconds, strict=False))
    return math.ceil(seconds / 60)


def requests_gpu(options: dict[str, Any]) -> bool:
    return any(options.get(name) for name in GPU_OPTIONS[:3]) or "gpu" in (options.get("gres") or "")


def apply_defaults(options: dict[str, Any], needs_gpu: bool) -> dict[str, Any]:
    """Add each default that no option replaces or conflicts with, and remove the options that are `None`."""
    options = {"job_name": "vecstudy", "time": 240} | options
    if needs_gpu and not options.keys() & GPU_OPTIONS:
        options["gpus_per_node"] = 1
    if not options.keys() & {"cpus_per_task", "cpus_per_gpu"}:
        options["cpus_per_task"] = 8 if requests_gpu(options) else 1
    if not options.keys() & MEMORY_OPTIONS:
        options["mem"] = "16G" if requests_gpu(options) else "4G"
    if options["time"] is None:
        raise StudyError("--slurm time cannot be None: submitit would request 5 minutes. Give the jobs' time limit.")
    return {name: value for name, value in options.items() if value is not None}


def get_cpu_count(options: dict[str, Any]) -> int:
    """Return the number of cores that one job requests, assuming one GPU per job."""
    return options.get("cpus_per_task") or options.get("cpus_per_gpu") or 1


def get_memory_bytes(options: dict[str, Any]) -> float:
    """Return the bytes that one job requests: infinity for 0 or no memory option. The default unit is megabytes."""
    if not (name := next((name for name in MEMORY_OPTIONS if name in options), None)):
        return math.inf
    if not (match := re.fullmatch(r"(\d+)(?:([KMGT])B?)?", str(options[name]).upper())):
        raise StudyError(f"--slurm {name} must be a size such as 16G; got {options[name]!r}.")
    byte_count = int(match[1]) * 1024 ** " KMGT".index(match[2] or "M") or math.inf
    return byte_count * (get_cpu_count(options) if name == "mem_per_cpu" else 1)
