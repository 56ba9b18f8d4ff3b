import subprocess
import sys

import pytest
import xarray as xr

from tensorflow_free_tl import write_store
from tensorflow_free_tl.cli import COMMANDS, main


def modules_after(*words):
    script = (
        f"from tensorflow_free_tl.cli import main; main({words}); import sys; print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def test_help_loads_no_library():
    assert modules_after("--help").isdisjoint({"cyclopts", "pydantic", "numpy"})
    assert modules_after("fit", "--help").isdisjoint({"numpy", "dask"})


def test_only_flow_commands_load_prefect():
    modules = modules_after("evaluate", "no-model", "no-store")
    assert "tensorflow_free_tl.flows.applying" in modules
    assert "prefect" not in modules


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"tftl {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fti", "Did you mean 'fit'?"),
        ("fit store -o model --rnak 2", "Did you mean --rank?"),
        ("fit store", "--output"),
        ("fit store -o model --max-iter many", "--max-iter many: it should be a valid integer."),
        ("fit store -o model --workers 0", "--workers 0: it should be greater than 0."),
        ("fit store -o model --C 2", "C does not apply to model ridge."),
        ("fit store -o model --model svr --rank 1 --C 0", "C must be"),
        ("fit store -o model --select train", "write NAME=VALUE"),
        ("fit store -o model", "store does not exist"),
        ("decompose store -o model", "either --rank or --max-error"),
        ("predict model store -o out.txt", "must end in .zarr, .nc or .csv"),
        ("run job.toml", "There is no file job.toml"),
        ("serve job.toml", "either --cron or --interval"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(line, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(line.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])
    assert message in err


def test_work_on_a_store_loads_no_cluster_decoder_or_plotting_library(tmp_path, rng):
    x = rng.normal(size=(20, 3, 2))
    store, model, table = (str(tmp_path / name) for name in ("s.zarr", "m.zarr", "p.csv"))
    write_store(xr.Dataset({"x": (("n", "a", "b"), x), "y": ("n", x[:, 0, 0])}), store)
    unneeded = {"distributed", "netCDF4", "PIL", "matplotlib"}
    fit = ("fit", store, "--rank", "1", "--alpha", "1", "-o", model)
    assert modules_after(*fit) & unneeded == set()
    assert modules_after("predict", model, store, "-o", table) & unneeded == set()
    assert (tmp_path / "p.csv").exists()
