import re
from typing import Literal

import pytest
from pydantic import BaseModel

from tensorflow_free_tl.storage.toml_files import load_toml, validated


class Fit(BaseModel, extra="forbid"):
    rank: int | Literal["full"] = 1
    penalty: Literal["frobenius", "group"] = "group"


class Job(BaseModel, extra="forbid"):
    store: str
    fit: Fit | None = None
    stages: list[Fit] = []


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "job.toml").write_bytes(text.encode(encoding))
    return validated(Job, load_toml(tmp_path / "job.toml"))


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    job = read(tmp_path, "store = 'é'\r\n[fit]\r\nrank = 3\r\n", "utf-8-sig")
    assert job == Job(store="é", fit=Fit(rank=3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stor = 'a'", "Unknown key 'stor'. Did you mean 'store'?"),
        ("store = 'a'\nfit.Rnak = 2", "Unknown key 'fit.Rnak'. Did you mean 'rank'?"),
        ("store = 'a'\n[[stages]]\nzzz = 2", "'stages[0].zzz'. Choose from rank, penalty."),
        ("store = 'a'\nfit.penalty = 'gruop'", "cannot be 'gruop'. Did you mean 'group'?"),
        ("store = 'a'\nfit.rank = 'x'", "fit.rank should be a valid integer or 'full', not 'x'."),
        ("store = 'a'\nfit = 3", "fit should be a table, not 3."),
        ("", "The key 'store' is missing."),
        ("\nstore = “a”", "line 2"),
        ("#" * 2**21, "larger than 1 MiB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_named_with_its_fix(tmp_path, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(ValueError, match="not UTF-8"):
        read(tmp_path, "store = 'a'", "utf-16")
