import pytest

from tensorflow_free_tl.flows.jobs import ledger as ledgers
from tensorflow_free_tl.flows.jobs.ledger import Ledger, Stage, check_output


@pytest.fixture
def finished(tmp_path):
    output = tmp_path / "result.txt"
    output.write_text("done")
    ledger = Ledger(str(tmp_path / "ledger"))
    ledger.record(Stage.of("fit", str(output), "data", {"rank": 2}), {"answer": 42})
    return ledger, output


def test_a_finished_stage_is_reused(finished):
    ledger, output = finished
    assert ledger.result(Stage.of("fit", str(output), "data", {"rank": 2})) == {"answer": 42}


def test_other_settings_or_code_make_it_due(finished, monkeypatch):
    ledger, output = finished
    assert ledger.result(Stage.of("fit", str(output), "data", {"rank": 3})) is None
    monkeypatch.setattr(ledgers, "code_version", lambda: "9.9")
    assert ledger.result(Stage.of("fit", str(output), "data", {"rank": 2})) is None


def test_a_changed_or_deleted_output_makes_it_due(finished):
    ledger, output = finished
    stage = Stage.of("fit", str(output), "data", {"rank": 2})
    output.write_text("tampered")
    assert ledger.result(stage) is None
    output.unlink()
    assert ledger.result(stage) is None


def test_a_folder_of_other_files_is_no_output(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(FileExistsError, match="no job wrote"):
        check_output(str(tmp_path))
    (tmp_path / "ledger").mkdir()
    (tmp_path / "ledger" / "2026.csv").write_text("my accounts")
    with pytest.raises(FileExistsError, match="no job wrote"):
        check_output(str(tmp_path))
