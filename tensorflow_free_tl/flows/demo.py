"""The demo's data and job file: pose estimation for a figure that is drawn on the spot."""

import json
from pathlib import Path

from tensorflow_free_tl.flows.synthetic import render_figure

FRAMES = 1500
JOB_FILE = "demo.toml"
JOB = """\
name = "Pose of a synthetic figure"
note = "SYNTHETIC DATA: a generated figure. The errors say nothing about real images."
output = "results"

[compute]
workers = 2

[ingest]
{ingest}

[features]
kind = "hog"

[split]
test = {{ split = "test" }}

[models."vector ridge"]
rank = "full"
cv = 3

[models."tensor ridge"]
ranks = [2, 4]
alphas = [0.03, 0.3, 3]
cv = 3

[models."local tensor ridge"]
rank = 4
n_clusters = 6
cv = 0
"""


def prepare_demo(folder: Path, n_frames: int = FRAMES) -> Path:
    """Draw the figure and write a job file for it, unless an earlier demo has; return that file."""
    job = folder / JOB_FILE
    if job.exists():
        return job
    data = folder / "synthetic-figure"
    if folder.exists() and any(path != data for path in folder.iterdir()):
        raise FileExistsError(f"{folder} holds other files; give the demo a folder of its own.")
    settings = render_figure(data, n_frames, seed=0).model_dump(exclude_defaults=True)
    keys = {
        key: value.relative_to(folder).as_posix() if isinstance(value, Path) else value
        for key, value in settings.items()
    }
    # JSON writes strings, numbers and lists as TOML does.
    ingest = "\n".join(f"{key} = {json.dumps(value)}" for key, value in keys.items())
    job.write_text(JOB.format(ingest=ingest), encoding="utf-8")
    return job
