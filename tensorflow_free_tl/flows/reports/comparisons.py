"""The evaluate stage of a job: the models' held-out errors as tables, beside the baselines."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from tensorflow_free_tl import metrics
from tensorflow_free_tl.flows.jobs.files import MEAN, MOST_COMMON, Job
from tensorflow_free_tl.flows.jobs.splits import Split
from tensorflow_free_tl.flows.scores import score_title, scores
from tensorflow_free_tl.flows.summaries import output_names
from tensorflow_free_tl.flows.tables import Row, Table

FEW_OUTPUTS = 8


@dataclass(frozen=True)
class HeldOut:
    """Every split's held-out targets, end to end, and each model's predictions of them."""

    true: xr.DataArray
    predicted: dict[str, xr.DataArray]
    groups: np.ndarray
    folds: np.ndarray
    classes: bool

    def scores(self, model: str, mask: np.ndarray) -> dict[str, float]:
        """Return a model's scores on some of the samples."""
        return scores(self.true[mask], self.predicted[model][mask], classes=self.classes)

    def headline(self, model: str, mask: np.ndarray) -> float | None:
        """Return the score to quote, or None where there is nothing to score."""
        return next(iter(self.scores(model, mask).values())) if self._has_targets(mask) else None

    def overall(self, model: str) -> dict[str, float]:
        """Return the mean over groups of each score, so that a long group counts as one."""
        masks = [self.groups == group for group in dict.fromkeys(self.groups)]
        each = [self.scores(model, mask) for mask in masks if self._has_targets(mask)]
        if not each:
            raise ValueError("No held-out sample has a target to compare with.")
        return {name: float(np.mean([row[name] for row in each])) for name in each[0]}

    def _has_targets(self, mask: np.ndarray) -> bool:
        return bool(self.true[mask].notnull().any())


def held_out(
    y: xr.DataArray,
    splits: list[Split],
    groups: np.ndarray,
    results: dict[str, list[Row]],
    classes: bool,
) -> HeldOut:
    """Gather the models' predictions, and add those of the model that ignores its input."""
    dim = y.dims[0]
    # A sample may be held out more than once, so its label would no longer name it.
    y = y.drop_vars([name for name, labels in y.coords.items() if dim in labels.dims])
    positions = np.concatenate([split.test for split in splits])
    true = y[positions]
    guesses = {name: [row["predictions"] for row in rows] for name, rows in results.items()}
    guesses[MOST_COMMON if classes else MEAN] = [_blind_guess(y, s, classes) for s in splits]
    sizes = [len(split.test) for split in splits]
    return HeldOut(
        true,
        {name: true.copy(data=np.concatenate(parts)) for name, parts in guesses.items()},
        groups[positions],
        np.repeat([split.fold for split in splits], sizes),
        classes,
    )


def _blind_guess(y: xr.DataArray, split: Split, classes: bool) -> np.ndarray:
    if classes:
        labels, counts = np.unique(y.values[split.train], return_counts=True)
        return np.repeat(labels[[counts.argmax()]], len(split.test))
    mean = y[split.train].mean([y.dims[0]]).values
    return np.broadcast_to(mean, (len(split.test), *mean.shape))


def score_tables(job: Job, found: HeldOut, results: dict[str, list[Row]]) -> dict[str, Table]:
    """Return the held-out scores: overall, and by group, fold, output and range of the target."""
    overall = {model: found.overall(model) for model in found.predicted}
    headline = score_title(next(iter(next(iter(overall.values())))), found.true.attrs)
    rows = [_score_row(job, model, overall, found.true.attrs) for model in overall]
    note = f"From {len(found.true)} predictions"
    n_groups = len(set(found.groups))
    note += f", as the mean over {n_groups} groups." if n_groups > 1 else "."
    tables = {"scores": Table("Held-out scores", rows, note + _unconverged(results))}
    for key, labels in {"group": found.groups, "fold": found.folds}.items():
        parts = {str(label): labels == label for label in dict.fromkeys(labels)}
        if len(parts) > 1:
            tables[f"by-{key}"] = Table(f"By {key}: {headline}", _breakdown(found, key, parts))
    if not found.classes and 1 < found.true[0].size <= FEW_OUTPUTS:
        title = score_title("mae", found.true.attrs)
        tables["by-output"] = Table(f"By output: {title}", _by_output(found))
    if job.report.ranges:
        ranges = {
            f"{low:g} to under {high:g}": (found.true.values >= low) & (found.true.values < high)
            for low, high in itertools.pairwise(job.report.ranges)
        }
        tables["by-range"] = Table(f"By range: {headline}", _breakdown(found, "range", ranges))
    return tables


def _unconverged(results: dict[str, list[Row]]) -> str:
    flags = {
        model: [row["converged"] for fit in fits for row in fit["outputs"]]
        for model, fits in results.items()
    }
    counts = [f"{m} ({ok.count(False)} of {len(ok)})" for m, ok in flags.items() if not all(ok)]
    return f" Outputs that stopped before converging: {', '.join(counts)}." if counts else ""


def _score_row(job: Job, model: str, overall: dict[str, dict[str, float]], attrs: Any) -> Row:
    row: Row = {"model": model}
    row |= {score_title(name, attrs): value for name, value in overall[model].items()}
    if job.baseline is not None:
        error, baseline = (next(iter(overall[name].values())) for name in (model, job.baseline))
        row[f"against {job.baseline} (%)"] = (
            round(100 * (error / baseline - 1), 1) if baseline else None
        )
    return row


def _breakdown(found: HeldOut, key: str, parts: dict[str, np.ndarray]) -> list[Row]:
    return [
        {key: label, "samples": int(mask.sum())}
        | {model: found.headline(model, mask) for model in found.predicted}
        for label, mask in parts.items()
    ]


def _by_output(found: HeldOut) -> list[Row]:
    errors = {
        model: np.ravel(metrics.mae(found.true, predicted, per_output=True)).tolist()
        for model, predicted in found.predicted.items()
    }
    return [
        {"output": name} | {model: values[index] for model, values in errors.items()}
        for index, name in enumerate(output_names(found.true[0]))
    ]


def validation_table(results: dict[str, list[Row]]) -> dict[str, Table]:
    """Return the errors that chose each model's settings, inside the training samples."""
    rows = []
    for model, fits in results.items():
        if validated := [fit["validation"] for fit in fits if fit["validation"]]:
            error, blind = (np.mean([row[key] for row in validated]) for key in ("model", "mean"))
            rows.append(
                {
                    "model": model,
                    "metric": validated[0]["metric"],
                    "error": float(error),
                    "error of predicting the mean": float(blind),
                }
            )
    note = "Inside the training samples. These errors chose the settings, so they are optimistic."
    return (
        {"validation": Table("Validation errors", rows, note + _unconverged(results))}
        if rows
        else {}
    )


def output_table(model: str, y: xr.DataArray, splits: list[Split], fits: list[Row]) -> Table:
    """Return the rank, error and convergence of each output in each of a model's fits."""
    rows = []
    for split, fit in zip(splits, fits, strict=True):
        errors: list[Any] = [None] * len(fit["outputs"])
        if fit["predictions"] is not None and np.isfinite(true := y.values[split.test]).any():
            errors = np.ravel(metrics.mae(true, fit["predictions"], per_output=True)).tolist()
        head: Row = {"split": split.name} if len(splits) > 1 else {}
        head |= {"clusters": int(fit["n_clusters"])} if fit["n_clusters"] else {}
        for row, error in zip(fit["outputs"], errors, strict=True):
            rows.append(head | row | ({} if error is None else {"held-out MAE": error}))
    unfinished = sum(not row["converged"] for row in rows)
    note = f"{unfinished} of {len(rows)} stopped before converging." if unfinished else ""
    return Table(f"Outputs of {model}", rows, note, detail=True)
