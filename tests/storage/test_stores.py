import itertools
import json
import os
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tensorflow_free_tl.storage.stores import append_store, fingerprint, open_store, write_store


@pytest.fixture
def store(dataset, tmp_path):
    write_store(dataset, tmp_path / "data.zarr", chunk_bytes=480)
    return tmp_path / "data.zarr"


def assert_holds(path, expected):
    xr.testing.assert_identical(open_store(path).compute(), expected)


def test_round_trip_gives_whole_samples_in_each_chunk(dataset, place):
    write_store(dataset.chunk(sample=7, row=2), f"{place}/a.zarr", chunk_bytes=480)
    assert open_store(f"{place}/a.zarr").x.chunks == ((10, 10, 10, 10), (4,), (3,))
    assert_holds(f"{place}/a.zarr", dataset)


@given(
    values=arrays.arrays(
        arrays.boolean_dtypes()
        | arrays.integer_dtypes()
        | arrays.floating_dtypes()
        | arrays.complex_number_dtypes(),
        arrays.array_shapes(min_dims=0, max_dims=3, min_side=0),
    ),
    chunk_bytes=st.integers(1, 200),
)
def test_zarr_itself_reads_what_was_written(tmp_path_factory, values, chunk_bytes):
    path = tmp_path_factory.mktemp("any") / "a.zarr"
    dataset = xr.Dataset({"x": (("a", "b", "c")[: values.ndim], values)})
    for overwrite in (False, True):
        write_store(dataset, path, chunk_bytes=chunk_bytes, overwrite=overwrite)
        np.testing.assert_array_equal(zarr.open_array(path / "x")[...], values)
        np.testing.assert_array_equal(open_store(path).x, values)


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap"])
def test_dates_survive_and_plain_xarray_decodes_them(tmp_path, calendar):
    dates = xr.date_range("1999-12-30", periods=9, freq="36h", calendar=calendar)
    lead = np.arange(9).astype("timedelta64[s]")
    dataset = xr.Dataset({"x": ("time", lead), "when": ("time", dates)}, {"time": dates})
    write_store(dataset.chunk(time=2), tmp_path / "a.zarr", chunk_bytes=32)
    assert_holds(tmp_path / "a.zarr", dataset)
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "a.zarr").compute(), dataset)


@pytest.mark.parametrize("consolidated", [None, False])
def test_plain_xarray_opens_every_version(dataset, store, consolidated):
    xr.testing.assert_equal(xr.open_zarr(store, consolidated=consolidated).compute(), dataset)
    write_store(dataset[["x"]] * 2, store, overwrite=True)
    found = xr.open_zarr(store, consolidated=consolidated).compute()
    xr.testing.assert_equal(found, dataset[["x"]] * 2)


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 4
    file.write_bytes(content)


DAMAGE = {"deleted": os.remove, "cut": lambda file: os.truncate(file, 9), "flipped": flip}


@pytest.mark.parametrize("key", ["x/c/2/0/0", "y/c/0", "subject/c/1"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_chunk_is_named(store, key, damage):
    DAMAGE[damage](store / key)
    with pytest.raises(ValueError, match=f"Chunk {key} of {store}"):
        open_store(store).compute()


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_chunk_is_named_by_a_worker(dataset, tmp_path, client, damage):
    write_store(dataset.chunk(sample=15), tmp_path / "a.zarr", chunk_bytes=480)
    assert_holds(tmp_path / "a.zarr", dataset)
    DAMAGE[damage](tmp_path / "a.zarr/x/c/3/0/0")
    with pytest.raises(ValueError, match="Chunk x/c/3/0/0"):
        open_store(tmp_path / "a.zarr").x.sum().compute()


@given(sizes=st.lists(st.integers(0, 9), min_size=1, max_size=6), rows=st.integers(1, 12))
def test_any_chunking_of_the_source_gives_the_same_store(tmp_path_factory, sizes, rows):
    path, values = tmp_path_factory.mktemp("any") / "a.zarr", np.arange(sum(sizes))
    lazy = da.from_array(values, chunks=(tuple(sizes),))
    write_store(xr.Dataset({"x": ("sample", lazy)}), path, chunk_bytes=8 * rows)
    np.testing.assert_array_equal(open_store(path).x, values)


def test_few_blocks_are_held_however_long_the_source_is(tmp_path):
    held, counts = weakref.WeakValueDictionary(), []

    def made(block, block_id):
        held[block_id] = block = block.copy()
        counts.append(len(held))
        return block

    lazy = da.ones((3000, 2), chunks=(7, 2)).map_blocks(made, meta=np.empty((0, 0)))
    with dask.config.set(scheduler="sync"):
        write_store(xr.Dataset({"x": (("sample", "a"), lazy)}), tmp_path / "a", chunk_bytes=272)
    assert len(counts) == 429
    assert max(counts) < 10


def test_a_slice_of_a_store_can_replace_it(dataset, store):
    write_store(open_store(store).isel(sample=slice(3, 27)), store, overwrite=True)
    assert_holds(store, dataset.isel(sample=slice(3, 27)))


def test_a_reader_of_a_replaced_store_never_gets_the_new_values(dataset, store):
    early = open_store(store)
    write_store(dataset * 2, store, overwrite=True, chunk_bytes=480)
    with pytest.raises(ValueError, match="replaced while in use"):
        early.compute()


def test_a_change_in_place_is_seen_even_by_a_cluster_that_holds_the_old_values(store, client):
    held, before = open_store(store).x.persist(), fingerprint(store)
    assert held.sum().compute() != 0
    assert fingerprint(store) == before
    zarr.open_array(store / "x", mode="r+")[:] = 0
    assert fingerprint(store) != before
    assert open_store(store).x.sum().compute() == 0


def test_fingerprint_follows_the_data(dataset, place):
    with pytest.raises(FileNotFoundError):
        fingerprint(f"{place}/a.zarr")
    seen = set()
    for factor in (1, 2, 3):
        write_store(dataset * factor, f"{place}/a.zarr", overwrite=True)
        seen |= {fingerprint(f"{place}/a.zarr"), fingerprint(f"{place}/a.zarr/")}
    assert len(seen) == 3


def test_fingerprint_follows_links_but_not_in_circles(tmp_path):
    for name in ("source", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "source" / "loop").symlink_to(tmp_path / "source")
    (tmp_path / "source" / "more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "a").write_text("1")
    before = fingerprint(tmp_path / "source")
    (tmp_path / "elsewhere" / "a").write_text("22")
    assert fingerprint(tmp_path / "source") != before


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("consolidated", [True, False])
def test_a_variable_that_plain_xarray_added_is_read(dataset, store, consolidated):
    extra = xr.Dataset({"weight": ("sample", np.arange(40.0))}, attrs=xr.open_zarr(store).attrs)
    extra.to_zarr(store, mode="a", consolidated=consolidated)
    xr.testing.assert_equal(open_store(store).compute(), dataset.assign(weight=extra.weight))


def test_a_newer_format_is_neither_read_nor_replaced(dataset, store):
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["tftl"]["format_version"] += 1
    (store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade"):
        open_store(store)
    with pytest.raises(ValueError, match="format version 2"):
        write_store(dataset, store, overwrite=True)


@pytest.mark.parametrize("name", ["../up", "a/b", "zarr.json", ".hidden", 3])
def test_a_name_that_is_no_safe_folder_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match="cannot name"):
        write_store(xr.Dataset({name: ("sample", [1.0])}), tmp_path / "a.zarr")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("form", ["netcdf", 2, 3])
def test_other_programs_files_open_lazily(dataset, tmp_path, form):
    path = tmp_path / "theirs"
    dataset = dataset.drop_vars(["subject", "column"]).drop_attrs(deep=False)
    dataset["x"][:10] = np.nan
    if form == "netcdf":
        dataset.to_netcdf(path, engine="netcdf4")
    else:
        dataset.chunk(sample=10, row=2).to_zarr(path, zarr_format=form, consolidated=False)
    with open_store(path) as first, open_store(path) as second:
        assert isinstance(first.x.data, da.Array)
        assert first.x.data.name != second.x.data.name
        xr.testing.assert_identical(first.compute(), dataset)
        write_store(first.isel(sample=slice(5, 25)), tmp_path / "ours.zarr")
    assert_holds(tmp_path / "ours.zarr", dataset.isel(sample=slice(5, 25)))


def test_what_is_no_store_is_refused_by_name(tmp_path, store):
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(FileNotFoundError, match=r"absent\.zarr does not exist"):
        open_store(tmp_path / "absent.zarr")
    with pytest.raises(ValueError, match=r"notes\.txt is not a readable NetCDF"):
        open_store(tmp_path / "notes.txt")
    with pytest.raises(ValueError, match="not a Zarr store"):
        open_store(tmp_path)
    os.truncate(store / "zarr.json", 100)
    with pytest.raises(ValueError, match=r"zarr\.json is damaged"):
        open_store(store)


@pytest.mark.parametrize("cuts", [(1, 2, 40), (20, 23, 40), (0, 33, 33, 40)])
def test_appending_equals_writing_at_once(dataset, place, cuts):
    path = f"{place}/a.zarr"
    write_store(dataset.isel(sample=slice(cuts[0])), path, chunk_bytes=960)
    for start, stop in itertools.pairwise(cuts):
        append_store(dataset.isel(sample=slice(start, stop)).transpose(), path)
    assert_holds(path, dataset)
    assert open_store(path).x.data.blocks[0].nbytes > 960 / 2


def test_appending_leaves_full_chunks_untouched(dataset, store):
    before = (store / "x/c/3/0/0").stat()
    more = dataset.assign_coords(sample=np.arange(40, 80))
    append_store(more.chunk(sample=7), store)
    assert (store / "x/c/3/0/0").stat().st_ino == before.st_ino
    xr.testing.assert_equal(xr.open_zarr(store).compute(), xr.concat([dataset, more], "sample"))


def test_a_missing_label_can_be_appended_to_text(tmp_path):
    parts = [np.array(labels, dtype=object) for labels in (["a", "1", "c"], [None], ["null"])]
    first, *others = (xr.Dataset({"y": ("sample", part)}) for part in parts)
    write_store(first, tmp_path / "a.zarr", chunk_bytes=128)
    for other in others:
        append_store(other, tmp_path / "a.zarr")
    found = open_store(tmp_path / "a.zarr").y.to_series()
    assert list(found.fillna("gap")) == ["a", "1", "c", "gap", "null"]


MISFITS = {
    "already holds 1 of": lambda ds: ds.assign_coords(sample=np.arange(39, 79)),
    "only one side has": lambda ds: ds.drop_vars("y"),
    "sizes": lambda ds: ds.isel(row=slice(2)),
    "'column' has values": lambda ds: ds.assign_coords(column=["c", "b", "a"]),
    "dtype": lambda ds: ds.assign(y=ds.y.copy(data=ds.y.values + 0.5)),
    "units": lambda ds: ds.assign(y=ds.y.assign_attrs(units="m")),
    "preprocessing": lambda ds: ds.assign_attrs(preprocessing=[]),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_samples_that_do_not_belong_are_refused(dataset, store, cause):
    before = fingerprint(store)
    with pytest.raises(ValueError, match=cause):
        append_store(MISFITS[cause](dataset.assign_coords(sample=np.arange(40, 80))), store)
    assert fingerprint(store) == before
