import numpy as np
import pytest
import xarray as xr

from tensorflow_free_tl.flows.jobs.splits import SplitSettings, make_splits
from tensorflow_free_tl.flows.selection import selection_of


def splits(n=24, **settings):
    index = np.arange(n)
    ds = xr.Dataset(
        {"x": (("sample", "cell"), np.ones((n, 2))), "y": ("sample", index % 3)},
        {"subject": ("sample", np.where(index < 16, "S2", "S1")), "series": ("sample", index % 2)},
    )
    return make_splits(selection_of(ds, "x", "y", None, origin={}), SplitSettings(**settings))


def test_without_a_protocol_every_sample_is_trained_on():
    (split,) = splits()
    assert (len(split.train), len(split.test), split.name) == (24, 0, "")


def test_the_end_of_each_group_is_held_out():
    found = {s.name: s.test.tolist() for s in splits(each="subject", test_fraction=0.25)}
    assert found == {"S2": [12, 13, 14, 15], "S1": [22, 23]}


def test_leaving_out_tests_each_sample_once_and_never_trains_on_it():
    found = splits(each=["subject"], leave_out="series")
    assert sorted(np.concatenate([split.test for split in found])) == list(range(24))
    for split in found:
        assert set(split.train % 2).isdisjoint(split.test % 2)
        assert len({*(split.train < 16), *(split.test < 16)}) == 1


def test_random_splits_are_balanced_repeatable_and_different():
    first, second = splits(train_per_class=5, repeats=2)
    assert np.bincount(first.train % 3).tolist() == [5, 5, 5]
    assert sorted([*first.train, *first.test]) == list(range(24))
    assert first.train.tolist() != second.train.tolist()
    assert first.train.tolist() == splits(train_per_class=5)[0].train.tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test": {"series": [0, 1]}}, "no samples to train on"),
        ({"train_per_class": 8}, "leaves none to test on"),
        ({"leave_out": "series", "test_fraction": 0.5}, "only one of"),
        ({"n": 2001, "leave_out": "sample"}, "more than 2000 splits"),
    ],
)
def test_an_impossible_protocol_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        splits(**settings)
