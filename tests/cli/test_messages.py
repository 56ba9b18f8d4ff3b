import io
import logging
import sys
import warnings
from types import SimpleNamespace

from tensorflow_free_tl import progress
from tensorflow_free_tl.cli import messages


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_batch_log_gets_occasional_plain_lines(capsys, monkeypatch):
    with messages.messages_on_stderr():
        warnings.simplefilter("always")
        progress.report("Reading", 1, 3)
        monkeypatch.setattr(messages, "SECONDS_BETWEEN_LINES", 0)
        progress.report("Reading", 2, 3)
        logging.getLogger("tensorflow_free_tl.flows").debug("a detail")
        warnings.warn("not converged", stacklevel=1)
    assert capsys.readouterr() == ("", "Reading: 2/3\nWarning: not converged\n")


def test_a_slow_start_does_not_print_the_first_step(capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(messages, "time", clock)
    with messages.messages_on_stderr():
        clock.monotonic = lambda: 60.0
        progress.report("Pass 1", 1, 1)
    assert capsys.readouterr().err == ""


def test_a_terminal_gets_bars_whose_names_are_not_markup(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with messages.messages_on_stderr():
        progress.report("[bold]Reading", 1, 3)
    assert "[bold]Reading" in terminal.getvalue()
    assert "1/3" in terminal.getvalue()
