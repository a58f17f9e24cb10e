"""Every use of a setting follows the one table of them."""

import pytest
from conftest import make_smoke_spec

import vecstudy
from vecstudy import StudyError
from vecstudy.models.custom_model import RENAMED_HOOKS
from vecstudy.settings import SETTINGS
from vecstudy.sweep import notebook_cells
from vecstudy.sweep.specs import make_spec


def test_results_has_a_column_for_every_setting():
    assert set(SETTINGS) <= set(vecstudy.results("smoke").columns)


def test_table_1_has_a_parameter_for_every_shared_setting():
    expected = {name for name, setting in SETTINGS.items() if setting.is_shared}
    assert expected <= set(notebook_cells.get_parameter_types("main_comparison"))


@pytest.mark.parametrize("name", [name for name, setting in SETTINGS.items() if setting.value_type is not str])
def test_make_spec_rejects_a_value_below_the_minimum_and_names_the_setting(name):
    with pytest.raises(StudyError, match=name):
        make_spec("smoke", "factorvae", **{name: SETTINGS[name].minimum - 1})


@pytest.mark.parametrize(("old_name", "new_name"), RENAMED_HOOKS.items())
def test_make_spec_rejects_a_model_that_overrides_a_hook_under_its_former_name(old_name, new_name, tmp_path):
    path = tmp_path / "model.py"
    path.write_text(f"import vecstudy\nclass Custom(vecstudy.VAE):\n    def {old_name}(self, x): ...")
    assert hasattr(vecstudy.Model, new_name)
    with pytest.raises(StudyError, match=f"Rename it to `{new_name}`"):
        make_smoke_spec(f"{path}:Custom")
