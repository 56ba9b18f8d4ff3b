"""How a job divides its samples into independent fits, each with its own held-out samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from tensorflow_free_tl.flows.selection import Selection
from tensorflow_free_tl.flows.settings import Settings
from tensorflow_free_tl.flows.values import Conditions, Names

MAX_SPLITS = 2000


class SplitSettings(Settings):
    """The protocol of a job. With no way of holding out named, models see every sample.

    Parameters
    ----------
    each
        Coordinates; every combination of their values gets its own models.
    test
        Hold out the samples that meet these conditions.
    test_fraction
        Hold out this share of the samples, from the end.
    leave_out
        A coordinate; each of its values is held out in turn.
    train_per_class, repeats, random_state
        Train on this many random samples of each class, test on the rest, and repeat.
    """

    each: Names = ()
    test: Conditions | None = None
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    leave_out: str | None = None
    train_per_class: PositiveInt | None = None
    repeats: Annotated[int, Field(gt=0, le=MAX_SPLITS)] = 1
    random_state: int = 0

    @model_validator(mode="after")
    def _holds_out_one_way(self) -> Self:
        ways = ("test", "test_fraction", "leave_out", "train_per_class")
        if sum(getattr(self, way) is not None for way in ways) > 1:
            raise ValueError(f"give only one of {', '.join(ways)}")
        if self.repeats > 1 and self.train_per_class is None:
            raise ValueError("repeats needs train_per_class")
        return self


@dataclass(frozen=True)
class Split:
    """Positions of the training and held-out samples of one fold of one group."""

    group: str
    fold: str
    train: np.ndarray
    test: np.ndarray

    @property
    def name(self) -> str:
        return f"{self.group} {self.fold}".strip()


def make_splits(samples: Selection, settings: SplitSettings) -> list[Split]:
    """Return every split that the protocol asks for, groups in the order of the samples."""
    splits = []
    for group, members in groups_of(samples, settings.each):
        for fold, held_out in _folds(samples.take(members), settings):
            split = Split(group, fold, members[~held_out], members[held_out])
            if not len(split.train):
                raise ValueError(f"The split {split.name!r} leaves no samples to train on.")
            splits.append(split)
            if len(splits) > MAX_SPLITS:
                raise ValueError(
                    f"The job has more than {MAX_SPLITS} splits. Give each and leave_out "
                    "coordinates with fewer distinct values."
                )
    return splits


def groups_of(samples: Selection, names: tuple[str, ...]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the positions of each combination of the coordinates' values."""
    import pandas as pd

    if not names:
        yield "", np.arange(len(samples))
        return
    table = pd.DataFrame({name: samples.coordinate(name).values for name in names})
    for values, rows in table.groupby(list(names), sort=False, dropna=False):
        yield " ".join(map(str, values)), rows.index.to_numpy()


def _folds(samples: Selection, settings: SplitSettings) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name of each fold and the mask of its held-out samples."""
    positions = np.arange(len(samples))
    if settings.test is not None:
        yield "", samples.matching(settings.test)
    elif settings.test_fraction is not None:
        yield "", positions >= len(samples) - max(1, round(len(samples) * settings.test_fraction))
    elif settings.leave_out is not None:
        for value, members in groups_of(samples, (settings.leave_out,)):
            yield f"without {settings.leave_out} {value}", np.isin(positions, members)
    elif settings.train_per_class is not None:
        rng = np.random.default_rng(settings.random_state)
        for repeat in range(settings.repeats):
            yield f"repeat {repeat + 1}", _draw_per_class(samples, settings.train_per_class, rng)
    else:
        yield "", np.zeros(len(samples), dtype=bool)


def _draw_per_class(samples: Selection, count: int, rng: np.random.Generator) -> np.ndarray:
    labels = samples.targets.values
    if labels.ndim != 1:
        raise ValueError("train_per_class needs one class label for each sample.")
    held_out = np.ones(len(labels), dtype=bool)
    for label in dict.fromkeys(labels):
        members = np.flatnonzero(labels == label)
        if len(members) <= count:
            raise ValueError(
                f"Class {label} has {len(members)} samples, which leaves none to test on "
                f"with train_per_class = {count}."
            )
        held_out[rng.choice(members, count, replace=False)] = False
    return held_out
