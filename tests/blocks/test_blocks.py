from functools import partial

import array_api_strict
import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tensorflow_free_tl.algebra.arrays import like, namespace
from tensorflow_free_tl.blocks.block import Placed
from tensorflow_free_tl.blocks.mapping import map_samples
from tensorflow_free_tl.blocks.opening import open_blocks
from tensorflow_free_tl.blocks.pieces import Piece, cut_into_slabs

X = np.random.default_rng(0).normal(size=(60, 6, 5))
Y = np.arange(60.0)


def weighted_sum():
    def kernel(block):
        xp = namespace(block.values)
        flat = xp.reshape(block.values, (block.values.shape[0], -1))
        sums = Placed(xp.sum(flat, axis=1), block.origin[:1], (60,))
        return {"cross": like(block.rows["y"], flat) @ flat, "more": (flat.shape[0], sums, None)}

    return kernel


def check(array, expected=X, keep=False):
    blocks = open_blocks(array, rows={"y": Y})
    if keep:
        blocks.keep()
    for _ in range(2):
        total = blocks.sum(weighted_sum(), block_bytes=2000)
        np.testing.assert_allclose(total["cross"], Y @ expected.reshape(60, -1))
        assert total["more"][0] == 60
        np.testing.assert_allclose(total["more"][1], expected.sum(axis=(1, 2)), atol=1e-12)
    assert blocks.n_passes == 2


ORDER = np.random.default_rng(1).permutation(60)
GRAPHS = {
    "plain": lambda x: x,
    "centred": lambda x: x - x.mean(axis=0),
    "shuffled": lambda x: x[ORDER],
    "reversed": lambda x: 2 * x[::-1],
}


@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, array_api_strict.asarray])
def test_sums_in_memory(convert):
    check(convert(X))


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("graph", GRAPHS)
def test_sums_on_threads(graph, keep):
    check(GRAPHS[graph](da.from_array(X, (7, 4, 5))), GRAPHS[graph](X), keep)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("graph", GRAPHS)
def test_sums_on_workers(client, graph, keep):
    check(GRAPHS[graph](da.from_array(X, (7, 4, 5))), GRAPHS[graph](X), keep)


def test_persisted_and_shuffled_arrays_on_workers(client):
    array = da.from_array(X, (60, 1, 2))
    check(array.persist())
    check(array.persist() + 1, X + 1)
    check(array.rechunk((5, 6, 5), method="p2p"))


@given(
    st.tuples(st.integers(1, 60), st.integers(1, 6), st.integers(1, 5)),
    st.integers(1, 20000),
    st.booleans(),
)
def test_slabs_cover_the_array_once(chunks, max_bytes, tiles):
    array = da.from_array(X, chunks)
    slabs = cut_into_slabs(array, max_bytes, tiles=tiles)
    rebuilt = np.zeros_like(X)
    for slab in slabs:
        (block,) = Piece([slab], {}, [{}]).blocks(dict(array.dask))
        box = zip(block.origin, block.values.shape, strict=True)
        rebuilt[tuple(slice(o, o + n) for o, n in box)] += block.values
        assert block.values.nbytes <= max(max_bytes, X[0].nbytes, 8 * np.prod(chunks))
    np.testing.assert_array_equal(rebuilt, X)


class Counted:
    shape, dtype, ndim, cells_read = X.shape, X.dtype, 3, 0

    def __getitem__(self, index):
        self.cells_read += X[index].size
        return X[index]


@pytest.mark.parametrize(("keep", "reads"), [(False, 2), (True, 1)])
def test_kept_blocks_are_read_once(keep, reads):
    source = Counted()
    check(da.from_array(source, (7, 6, 5), lock=True), keep=keep)
    assert source.cells_read == reads * X.size


def test_a_chunk_too_large_for_a_worker_is_refused(client):
    with pytest.raises(MemoryError, match="smaller chunks"):
        open_blocks(da.zeros((10**6, 1000), chunks=-1))


def test_mapping_is_lazy_and_knows_each_block_s_place():
    def kernel(offset, block):
        return block.values[:, 0] + block.origin[0] + np.arange(len(block.values))[:, None] + offset

    def forbidden(*args, **kwargs):
        raise AssertionError("computed")

    expected = X[:, 0] + Y[:, None] + 1
    with dask.config.set(scheduler=forbidden):
        lazy = [map_samples(partial(kernel, 1), da.from_array(X, c), (5,), float) for c in (7, 3)]
    for result in [*lazy, map_samples(partial(kernel, 1), X, (5,), float, block_bytes=999)]:
        np.testing.assert_allclose(result, expected)
