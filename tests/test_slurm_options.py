"""Translation of `--slurm` options into the batch script that submitit generates."""

import pytest
from submitit.slurm.slurm import _make_sbatch_string

from vecstudy import StudyError
from vecstudy.sweep import slurm_options


def make_script(*pairs):
    options = slurm_options.apply_defaults(slurm_options.parse_options(pairs), needs_gpu=True)
    return _make_sbatch_string("COMMAND", "jobs", **options)


@pytest.mark.parametrize(
    ("text", "expected_minutes"),
    [("90", 90), ("04:00:00", 240), ("10:30", 11), ("2-12", 3600), ("1-00:30", 1470), ("1-01:01:01", 1502)],
)
def test_parse_options_converts_time_to_minutes(text, expected_minutes):
    assert slurm_options.parse_options([f"time={text}"]) == {"time": expected_minutes}


@pytest.mark.filterwarnings("ignore:.*cpus_per_gpu")
@pytest.mark.parametrize(
    ("pairs", "expected_text", "unexpected_text"),
    [
        ([], "--cpus-per-task=8\n", "None"),
        (["use_srun=False"], "\nCOMMAND\n", "srun"),
        (["setup=module load cuda", "setup=export A=1"], "\nmodule load cuda\nexport A=1\n", "--setup"),
        (["srun_args=--cpu-bind=none -v"], " --cpu-bind=none -v COMMAND", "- - c"),
        (["exclusive=True"], "#SBATCH --exclusive\n", "=True"),
        (["exclusive=false"], "--gpus-per-node=1", "exclusive"),
        (["exclusive=user"], "--exclusive=user", "=True"),
        (["mem=None"], "--gpus-per-node=1", "--mem"),
        (["mem-per-cpu=2G"], "--mem-per-cpu=2G", "--mem="),
        (["gres=gpu:a100:1"], "--cpus-per-task=8", "--gpus-per-node"),
        (["gpus_per_node=a100:1"], "--gpus-per-node=a100:1", "--gres"),
        (["gpus_per_node=None"], "--mem=4G", "--gpus"),
        (["cpus_per_gpu=4"], "--cpus-per-gpu=4", "--cpus-per-task"),
        (["account=007"], "--account=007", "--account=7"),
        (["additional_parameters=nice=5", "additional_parameters=hold"], "#SBATCH --hold\n", "additional"),
    ],
)
def test_options_are_typed_and_override_conflicting_defaults(pairs, expected_text, unexpected_text):
    script = make_script(*pairs)
    assert expected_text in script and unexpected_text not in script


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["time=4h"], "must be minutes"),
        (["time=None"], "cannot be None"),
        (["use_srun=maybe"], "true or false"),
        (["nodes=two"], "an integer"),
        (["partition"], "NAME=VALUE"),
        (["qos=a", "qos=b"], "given twice"),
        (["srun_args='-v"], "No closing quotation"),
    ],
)
def test_parse_options_rejects_invalid_option_with_cause(pairs, message):
    with pytest.raises(StudyError, match=message):
        make_script(*pairs)
