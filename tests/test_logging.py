import logging

import pytest

import vecstudy


@pytest.mark.parametrize(("level", "is_shown"), [(logging.INFO, True), (logging.WARNING, False)])
def test_the_loggers_level_controls_progress_lines(level, is_shown, caplog, capsys):
    with caplog.at_level(level, logger="vecstudy"):
        vecstudy.train("ae", profile="smoke")
    assert ("1 of 1 runs to train" in capsys.readouterr().err) == is_shown
