"""A generated figure with known 3-D joints, for trying the pose pipeline without any download.

It walks, waves and boxes while it turns, so no single linear map takes its image to its pose.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation

from tensorflow_free_tl import progress
from tensorflow_free_tl.flows.ingest import IngestSettings
from tensorflow_free_tl.storage.readers.humaneva import JOINTS

ACTIONS = ("Walking", "Waving", "Boxing")
NOTICE = "Synthetic data: a generated figure, not a recording of any person.\n"
_ROWS, _COLUMNS = 120, 96
_PIXELS_PER_MM = 0.05
_CAMERA_MM = 6000
_TEST_SHARE = 0.3
_FRAMES_PER_STRIDE = 23.0
_FRAMES_PER_TURN = 97.0
# Width in millimetres and grey level. The sides differ, as a real person's would not, so that
# even a tiny image shows which way the figure faces.
_LOOKS = {"torso": (300, 150), "head": (190, 210), "LArm": (90, 250), "RArm": (90, 110)}
_LOOKS |= {"LLeg": (130, 230), "RLeg": (130, 120)}


def render_figure(folder: str | Path, n_frames: int = 2000, seed: int = 0) -> IngestSettings:
    """Write frames, a background and a table of poses, and return the settings that read them.

    Each action is one sequence, whose first 30% is the test split and the rest the train split.
    """
    if n_frames < 4 * len(ACTIONS):
        raise ValueError(f"n_frames must be at least {4 * len(ACTIONS)}, not {n_frames}.")
    folder, rng = Path(folder), np.random.default_rng(seed)
    (folder / "frames").mkdir(parents=True, exist_ok=True)
    (folder / "README.txt").write_text(NOTICE, encoding="utf-8")
    lengths = [len(part) for part in np.array_split(np.arange(n_frames), len(ACTIONS))]
    poses = np.concatenate([_poses(a, n, rng) for a, n in zip(ACTIONS, lengths, strict=True)])
    table = _table(poses, lengths)
    table.to_csv(folder / "poses.csv", index=False, float_format="%.1f")
    scene = Image.fromarray(_scene(rng))
    scene.save(folder / "background.png")
    for done, (name, pose) in enumerate(zip(table["file"], poses, strict=True), start=1):
        _draw(scene, pose).save(folder / "frames" / name, compress_level=1)
        progress.report("Drawing a synthetic figure", done, n_frames)
    return IngestSettings(
        kind="humaneva",
        source=folder / "frames",
        table=folder / "poses.csv",
        background=folder / "background.png",
    )


def _table(poses: np.ndarray, lengths: list[int]) -> pd.DataFrame:
    frames = np.concatenate([np.arange(length) for length in lengths])
    actions = np.repeat(ACTIONS, lengths)
    labels = {
        "file": [f"synthetic-{a}-{f:05}.png" for a, f in zip(actions, frames, strict=True)],
        "subject": "synthetic",
        "action": actions,
        "split": np.where(frames < _TEST_SHARE * np.repeat(lengths, lengths), "test", "train"),
        "frame": frames,
    }
    columns = [f"{joint}_{axis}" for joint in JOINTS for axis in "xyz"]
    joints = pd.DataFrame(poses.reshape(len(poses), -1), columns=columns)
    return pd.concat([pd.DataFrame(labels), joints], axis=1)


def _poses(action: str, n_frames: int, rng: np.random.Generator) -> np.ndarray:
    """Return (n_frames, 20, 3) in millimetres, with z up and the camera looking along y."""
    time = np.arange(n_frames)
    phase = 2 * np.pi * time / _FRAMES_PER_STRIDE + rng.uniform(0, 2 * np.pi)
    heading = 2 * np.pi * time / _FRAMES_PER_TURN + rng.uniform(0, 2 * np.pi)
    joints = {"torsoDistal": np.zeros((n_frames, 3))}
    joints["torsoProximal"] = joints["headProximal"] = joints["torsoDistal"] + (0, 0, 500)
    joints["headDistal"] = joints["headProximal"] + (0, 60, 250)
    for side, sign in (("L", -1), ("R", 1)):
        for limb, origin, length in (("Arm", (190, 0, 460), 290), ("Leg", (95, 0, 0), 430)):
            angles = _angles(action, limb, np.sin(phase + (sign > 0) * np.pi))
            swing, spread, bend = (angle + rng.normal(0, 3, n_frames) for angle in angles)
            start = joints["torsoDistal"] + np.multiply(origin, (sign, 1, 1))
            middle = start + length * _direction(swing, sign * spread)
            end = middle + length * _direction(swing + bend, sign * spread)
            for part, ends in (("upper", (start, middle)), ("lower", (middle, end))):
                name = f"{part}{side}{limb}"
                joints[f"{name}Proximal"], joints[f"{name}Distal"] = ends
    turns = Rotation.from_euler("z", heading[:, None])
    poses = np.stack([turns.apply(joints[name]) for name in JOINTS], axis=1)
    poses[..., 2] -= poses[..., 2].min(axis=1, keepdims=True)
    return poses


def _angles(action: str, limb: str, cycle: np.ndarray) -> tuple[np.ndarray | float, ...]:
    """Return a limb's forward swing, its spread to the side and its bend, in degrees."""
    if limb == "Leg":
        reach = {"Walking": 30, "Waving": 4, "Boxing": 12}[action]
        return reach * cycle + 5, 6, -reach * (1 - cycle) * 0.7
    if action == "Walking":
        return -30 * cycle, 10, 25 - 15 * cycle
    if action == "Waving":
        return 10, 80 + 55 * cycle, 30
    return 55 + 35 * cycle, 15, 60 - 55 * cycle


def _direction(swing: np.ndarray, spread: np.ndarray) -> np.ndarray:
    swing, spread = np.radians(swing), np.radians(spread)
    down = np.cos(swing)
    return np.stack([down * np.sin(spread), np.sin(swing), -down * np.cos(spread)], axis=1)


def _scene(rng: np.random.Generator) -> np.ndarray:
    """Return a dim wall of tiles, for the background subtraction to remove."""
    tiles = rng.integers(15, 65, (_ROWS // 12, _COLUMNS // 12), dtype=np.uint8)
    return tiles.repeat(12, axis=0).repeat(12, axis=1)


def _draw(scene: Image.Image, pose: np.ndarray) -> Image.Image:
    scale = _PIXELS_PER_MM * _CAMERA_MM / (_CAMERA_MM + pose[:, 1])
    points = np.stack([_COLUMNS / 2 + scale * pose[:, 0], _ROWS / 2 - scale * (pose[:, 2] - 1000)])
    frame = scene.copy()
    pen = ImageDraw.Draw(frame)
    # Farthest first, so that nearer parts cover the others.
    for part in np.argsort(-pose[:, 1].reshape(-1, 2).sum(axis=1)).tolist():
        name = JOINTS[2 * part].removesuffix("Proximal").removeprefix("upper").removeprefix("lower")
        width, grey = _LOOKS[name]
        radius = width * float(scale[2 * part]) / 2
        ends = points[:, 2 * part : 2 * part + 2].T.tolist()
        pen.line([*ends[0], *ends[1]], fill=grey, width=round(2 * radius))
        for end in ends[name in ("torso", "head") :]:
            pen.circle(end, radius, fill=grey)
    return frame
