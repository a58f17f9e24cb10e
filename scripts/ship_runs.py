"""Copy the study's finished runs from the store into book/results, and list the planned runs that remain."""

import shutil
from pathlib import Path

from vecstudy import Spec, Study
from vecstudy.code_scores import load_code_sample
from vecstudy.metrics.protocol import SCORING
from vecstudy.models import ENCODERS
from vecstudy.spec import FIRST_FRESH_SPLIT
from vecstudy.store.codes import CodeSample
from vecstudy.store.migrations import get_scoring_version
from vecstudy.store.run_store import SHIPPED_DIRECTORY, Store, is_shipped
from vecstudy.store.suffixes import CODES_SUFFIX


def get_shipped_path(spec: Spec, suffix: str) -> Path:
    return SHIPPED_DIRECTORY / spec.profile / f"{spec.key}{suffix}"


def has_current_record(store: Store, spec: Spec) -> bool:
    record = store.read_record(spec)
    return record is not None and get_scoring_version(record) == SCORING


def ship_codes_from_weights(specs: list[Spec]) -> None:
    """Add the code sample of each run with shipped weights, so that a new score never waits for inference."""
    for spec in specs:
        if get_shipped_path(spec, ".safetensors").exists() and not get_shipped_path(spec, CODES_SUFFIX).exists():
            sample = load_code_sample(Store(local=False).read_record(spec))
            sample.save(get_shipped_path(spec, CODES_SUFFIX), quantize=True)


def ship_profile(store: Store, profile: str) -> None:
    study = Study(profile)
    specs = Study(profile, encoders=list(ENCODERS) if profile == "desktop" else None).list_specs()
    table1_specs = set(study.list_specs("table1"))
    specs_with_images = {spec for spec in table1_specs if spec.split_seed == 0}
    specs_with_images |= {spec for spec in study.list_specs("new_regions") if spec.split != "random"}
    new_specs = [spec for spec in specs if not is_shipped(spec) and has_current_record(store, spec)]
    for spec in new_specs:
        suffixes = [".png"] if spec in specs_with_images else []
        if spec in table1_specs and (spec.dataset, spec.split_seed) == ("shapes3d-replica", 0) and profile != "gpu":
            suffixes.append(".safetensors")
        (SHIPPED_DIRECTORY / profile).mkdir(exist_ok=True)
        for suffix in (*suffixes, ".json"):
            if path := store.find_file(spec, suffix):
                shutil.copyfile(path, get_shipped_path(spec, suffix))
        has_shipped_codes = spec in table1_specs or (spec.is_encoder and spec.split == "random")
        if has_shipped_codes and spec.split_seed >= FIRST_FRESH_SPLIT and (path := store.find_file(spec, CODES_SUFFIX)):
            CodeSample.load(path).save(get_shipped_path(spec, CODES_SUFFIX), quantize=True)
    ship_codes_from_weights(specs)

    shipped_count = sum(map(is_shipped, specs))
    plan_path = SHIPPED_DIRECTORY / f"{profile}-plan.txt"
    plan_path.unlink(missing_ok=True)
    if profile == "desktop" and shipped_count < len(specs):
        plan_path.write_text("".join(sorted(f"{spec.key}\n" for spec in specs if not is_shipped(spec))), "utf-8")
    print(f"{profile}: {len(new_specs)} new runs; {shipped_count} of {len(specs)} are shipped.")


if __name__ == "__main__":
    for name in ("laptop", "desktop", "gpu"):
        ship_profile(Store(shipped=False), name)
