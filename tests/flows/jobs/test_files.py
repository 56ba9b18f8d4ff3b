from pathlib import Path

import pytest

from tensorflow_free_tl.flows.jobs.files import read_job

SHIPPED = sorted((Path(__file__).parents[3] / "flows").glob("*.toml"))
JOB = """
output = "out"
[data]
store = "../data.zarr"
[models.first]
rank = 2
alpha = 1.0
"""


@pytest.fixture
def job_file(tmp_path):
    def write(text):
        path = tmp_path / "jobs" / "nightly.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    return write


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_jobs_are_valid(path, monkeypatch, tmp_path):
    monkeypatch.setenv("TFTL_DATA", str(tmp_path))
    job = read_job(path)
    assert str(job.data.store or job.ingest.source).startswith(str(tmp_path))
    assert Path(job.output).name == path.stem


def test_paths_resolve_against_the_job_file(job_file, tmp_path):
    job = read_job(job_file(JOB))
    assert job.name == "nightly"
    assert job.output == str(tmp_path / "jobs" / "out")
    assert job.data.store == str(tmp_path / "data.zarr")


def test_flags_replace_only_the_keys_that_they_name(job_file):
    path = job_file(JOB + '[compute]\nworkers = 4\nmemory_limit = "1GB"')
    compute = read_job(path, {"workers": 2}).compute
    assert (compute.workers, compute.memory_limit) == (2, "1GB")


def test_the_tuned_vector_model_is_added_unless_the_job_has_it(job_file):
    added = read_job(job_file(JOB + "cv = 3")).all_models()
    assert list(added) == ["first", "tuned vector"]
    baseline = added["tuned vector"]
    assert (baseline.rank, baseline.alpha, baseline.cv) == (("full",), None, 3)
    job = read_job(job_file(JOB + '[models.RR]\nrank = "full"'))
    assert (job.baseline, list(job.all_models())) == ("RR", ["first", "RR"])


def test_credentials_are_left_out_of_the_public_settings(job_file):
    job = read_job(job_file(JOB.replace("../data.zarr", "s3://key:secret@bucket/data.zarr")))
    assert job.public_settings()["data"]["store"] == "s3://bucket/data.zarr"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("alpha", "alhpa", r"'models.first.alhpa'. Did you mean 'alpha'\?"),
        ("[data]", "[dta]", r"Did you mean 'data'\?"),
        ("rank = 2", 'penalty = "grop"', r"Did you mean 'group'\?"),
        ("rank = 2", 'rank = "ful"', "models.first.rank.*'full'"),
        ("rank = 2", "rank = true", "models.first.rank"),
        ("alpha = 1.0", "alpha = true", "models.first.alpha: true and false are not"),
        ("rank = 2", "rank = [1, 2]", "use ranks to search"),
        ("alpha = 1.0", "alpha = -1.0", "models.first: alpha must be"),
        ("alpha = 1.0", "C = 1.0", "C does not apply to model ridge"),
        ('"out"', '"${NO_SUCH_FOLDER}/out"', "Set the environment variable NO_SUCH_FOLDER"),
        ('"out"', '"out"\nflow = "score"', r'\[models\] belongs in a job with flow = "fit"'),
        ('store = "../data.zarr"', "", r"either an \[ingest\] table or a store"),
        ("first", "mean", "Reports use the name 'mean'"),
    ],
)
def test_a_mistake_is_named(job_file, old, new, message):
    with pytest.raises(ValueError, match=rf"nightly\.toml: .*{message}"):
        read_job(job_file(JOB.replace(old, new)))
