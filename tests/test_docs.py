"""The manual's examples run, and its documented values match the code."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import update_readme
from vecstudy.errors import LIMITS
from vecstudy.profiles import PROFILES

ROOT = Path(__file__).parents[1]
CODE_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.M | re.S)
PAGES = sorted((ROOT / "docs").glob("*.md"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
def test_doc_examples_exit_successfully(page, tmp_path):
    """A Python block whose first line names a file is saved as that file."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in CODE_BLOCK.findall(page.read_text()):
        if file_name_match := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / file_name_match[1]).write_text(code)
            continue
        command = [sys.executable, "-c", code] if language == "python" else ["bash", "-ec", code]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, input="")
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.stem)
def test_doc_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_readme_generated_block_matches_index_page():
    """`scripts/update_readme.py` generates the block from the abstract and the current effects."""
    [block] = update_readme.GENERATED_BLOCK.findall((ROOT / "README.md").read_text())
    assert block == update_readme.format_block(update_readme.load_front_page())


def test_documented_limits_and_step_counts_match_code():
    assert " | ".join(f"{limit:,}" for limit in LIMITS.values()) in (ROOT / "docs/own-codes.md").read_text()
    for profile in PROFILES.values():
        steps = " / ".join(f"{profile.get_training_config(family).steps:,}" for family in ("ae", "sae", "vct"))
        assert f"| {steps} |" in (ROOT / "book/protocol.md").read_text()
