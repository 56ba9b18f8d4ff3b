import io
import logging
import sys
import warnings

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


def test_a_terminal_gets_bars_whose_names_are_not_markup(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with messages.messages_on_stderr():
        progress.report("[bold]Reading", 1, 3)
    assert "[bold]Reading" in terminal.getvalue()
    assert "1/3" in terminal.getvalue()
