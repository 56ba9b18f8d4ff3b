import os
import signal
import tracemalloc

import array_api_strict
import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from tensorly import unfold
from tensorly.decomposition import tucker
from tensorly.tenalg import multi_mode_dot

import tensorflow_free_tl as tftl
from tensorflow_free_tl import Tucker
from tensorflow_free_tl.blocks import runners
from tensorflow_free_tl.blocks.opening import open_blocks
from tensorflow_free_tl.solvers.decomposition.long_mode import find_range
from tensorflow_free_tl.solvers.decomposition.routes import SOLVERS
from tensorflow_free_tl.solvers.decomposition.source import Source

# Between them, these take every route.
CASES = {
    "tiny": ((9, 8, 7), (4, 3, 2)),
    "cube": ((30, 110, 100), (4, 3, 5)),
    "high rank": ((30, 70, 80), (6, 20, 24)),
    "tall": ((900, 16, 14), (4, 3, 5)),
    "thin": ((3, 3, 20000), (2, 2, 3)),
    "matrix": ((500, 300), (5, 5)),
    "five modes": ((8, 20, 3, 18, 17), (3, 2, 2, 4, 3)),
    "samples alone": ((20, 22, 400), (3, 4, None)),
    "colour alone": ((200, 3, 250), (5, None, 4)),
}
every_case = pytest.mark.parametrize(("shape", "rank"), CASES.values(), ids=CASES)


def planted(shape, rank, noise=0.0):
    rng = np.random.default_rng(0)
    sizes = [r or n for r, n in zip(rank, shape, strict=True)]
    factors = [np.linalg.qr(rng.normal(size=pair))[0] for pair in zip(shape, sizes, strict=True)]
    tensor = multi_mode_dot(rng.normal(size=sizes), factors)
    return tensor / tensor.std() + noise * rng.normal(size=shape)


def true_error(model, X):
    X = np.asarray(X, float)
    return np.sqrt(np.nansum((X - np.asarray(model.reconstruct())) ** 2) / np.nansum(X**2))


def assert_same(model, other, atol=1e-8):
    for ours, theirs in zip(model.factors_, other.factors_, strict=True):
        if theirs is not None:
            np.testing.assert_allclose(ours, theirs, atol=atol)
    assert model.relative_error_ == pytest.approx(other.relative_error_, rel=atol)


def field():
    coords = {"time": np.arange(40), "lat": np.linspace(50, -50, 11), "lon": np.arange(12.0)}
    values = planted((40, 11, 12), (3, 3, 3), 0.01)
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


@every_case
@pytest.mark.parametrize("solver", SOLVERS)
def test_exact_low_rank_is_recovered_with_an_ordered_all_orthogonal_core(shape, rank, solver):
    X = planted(shape, rank)
    model = Tucker(rank, solver=solver).fit(X)
    assert max(model.relative_error_, true_error(model, X)) < 1e-12
    for mode, factor in enumerate(model.factors_):
        if rank[mode]:
            np.testing.assert_allclose(factor.T @ factor, np.eye(rank[mode]), atol=1e-11)
            values = np.linalg.svd(unfold(X, mode), compute_uv=False)[: rank[mode]]
            slices = unfold(model.core_, mode)
            np.testing.assert_allclose(slices @ slices.T, np.diag(values**2), atol=1e-10 * X.size)
            np.testing.assert_allclose(model.singular_values_[mode], values)


@pytest.mark.parametrize("case", ["tiny", "cube", "high rank", "tall", "matrix"])
def test_error_is_true_and_as_low_as_tensorly_s(case):
    shape, rank = CASES[case]
    X = planted(shape, [r + 3 for r in rank], 0.7)
    model = Tucker(rank).fit(X)
    assert model.relative_error_ == pytest.approx(true_error(model, X), rel=1e-9)
    core, _ = tucker(X, rank, svd="randomized_svd", random_state=0)
    assert model.relative_error_ < 1.001 * np.sqrt(1 - np.sum(core**2) / np.sum(X**2))


def test_range_finder_keeps_within_the_expected_error_bounds(rng):
    values, (k, p) = 0.7 ** np.arange(40), (8, 4)
    left, right = (np.linalg.qr(rng.normal(size=(size, 40)))[0] for size in (120, 40))
    matrix = left * values @ right.T
    errors = []
    for seed in range(60):
        probes = np.random.default_rng(seed).normal(size=(k + p, 40))
        held = find_range(Source(matrix, open_blocks), probes)
        errors.append(np.linalg.svd(matrix - held.factors[0] @ held.core, compute_uv=False))
    spectral, frobenius = np.mean(errors, axis=0)[0], np.linalg.norm(errors, axis=1).mean()
    assert spectral <= (1 + 4 * np.sqrt(k + p) / (p - 1) * np.sqrt(40)) * values[k]
    assert frobenius <= np.sqrt(1 + k / (p - 1)) * np.linalg.norm(values[k:])


def test_power_iterations_lower_the_error_of_a_slowly_decaying_tensor():
    X = planted((900, 16, 14), (60, 12, 12), 0.3)
    models = [Tucker((9, 12, 12), max_iter=1, n_power_iter=q).fit(X) for q in (0, None, 3)]
    assert [model.n_passes_ for model in models] == [2, 3, 5]
    assert models[0].relative_error_ > models[1].relative_error_ > models[2].relative_error_


@every_case
def test_result_does_not_depend_on_chunks_or_library(shape, rank):
    X = planted(shape, rank, 0.5)
    expected = Tucker(rank, random_state=3).fit(X)
    for given_as in (da.from_array(X, [n // 3 + 1 for n in shape]), array_api_strict.asarray(X)):
        assert_same(Tucker(rank, random_state=3).fit(given_as), expected)


@pytest.mark.parametrize(
    ("shape", "chunks"), [((24, 200, 210), (6, 50, 70)), ((2000, 24, 20), (2000, 2, 3))]
)
def test_tiles_too_many_to_join_give_the_same_result(monkeypatch, shape, chunks):
    X = planted(shape, (3, 2, 3), 0.5)
    model = Tucker((3, 2, 3), n_power_iter=1)
    expected = clone(model).fit(X)
    monkeypatch.setattr(runners, "process_memory", lambda: 12_000_000 * runners.thread_count() // 2)
    assert Source(da.from_array(X, chunks), open_blocks).tiled
    assert_same(model.fit(da.from_array(X, chunks)), expected)


def test_a_killed_worker_does_not_change_the_result(client, tmp_path):
    X = planted((900, 16, 14), (4, 3, 5), 0.5)
    mark = tmp_path / "killed"

    def read(chunk, block_id):
        if block_id[0] == 5 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    model = Tucker((4, 3, 5)).fit(da.from_array(X, (100, 16, 14)).map_blocks(read, meta=X[:0]))
    client.wait_for_workers(2)
    assert mark.exists()
    assert_same(model, Tucker((4, 3, 5)).fit(X))


def test_a_stopped_fit_resumes_without_reading_again(tmp_path):
    X = planted((30, 110, 100), (4, 3, 5), 0.5)
    fits = []

    def stopped(values):
        with tftl.checkpoint(tmp_path / "checkpoint", data_id="x"):
            fits.append(Tucker((4, 3, 5)).fit(values))
            raise KeyboardInterrupt

    # Were the data read a second time, these zeros would show.
    for values in (X, np.zeros_like(X)):
        with pytest.raises(KeyboardInterrupt):
            stopped(values)
    assert_same(*fits)


@pytest.mark.parametrize("max_error", [0.1, 1e-5, 1e-11])
@pytest.mark.parametrize("shape", [(20, 21, 22), (40, 70, 60), (600, 16, 15)])
def test_max_error_is_kept_without_waste(shape, max_error):
    X = 1 / (1 + sum(np.ix_(*map(np.arange, shape))))
    model = Tucker(max_error=max_error).fit(X)
    assert true_error(model, X) <= max_error
    assert model.relative_error_ == pytest.approx(true_error(model, X), rel=0.01)
    assert Tucker([max(1, r - 1) for r in model.rank_]).fit(X).relative_error_ > max_error


def test_max_error_finds_planted_ranks_above_its_first_guess():
    X = planted((60, 70, 50), (20, 5, 35), 0.01)
    assert Tucker(max_error=0.012).fit(X).rank_ == (20, 5, 35)


@every_case
def test_a_tiny_float32_error_is_reported_truly(shape, rank):
    X = planted(shape, rank).astype("float32")
    model = Tucker(rank).fit(X)
    assert model.relative_error_ < 1e-6
    assert model.relative_error_ == pytest.approx(true_error(model, X), rel=0.5)


@every_case
def test_zeros(shape, rank):
    model = Tucker(rank).fit(np.zeros(shape, "float32"))
    assert model.relative_error_ == 0
    assert not model.reconstruct().any()


@pytest.mark.parametrize(("dtype", "scale"), [("uint8", 1), ("float32", 1e25), ("float32", 1e-25)])
def test_type_and_scale_do_not_change_the_error(dtype, scale):
    X = np.round(128 + 10 * planted((30, 110, 100), (4, 3, 5), 0.5)).clip(0, 255)
    error = Tucker((4, 3, 5)).fit((X * scale).astype(dtype)).relative_error_
    assert error == pytest.approx(Tucker((4, 3, 5)).fit(X).relative_error_, rel=1e-5)


def test_a_long_mode_takes_little_memory():
    X = planted((3, 3, 200000), (2, 2, 2), 0.1)
    tracemalloc.start()
    Tucker((2, 2, 2)).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.nbytes


@given(
    st.lists(st.integers(1, 6), min_size=2, max_size=5), st.integers(1, 7), st.sampled_from(SOLVERS)
)
def test_any_small_shape_gives_a_true_error(shape, rank, solver):
    X = np.random.default_rng(0).normal(size=shape)
    model = Tucker(rank, solver=solver, n_oversamples=1).fit(X)
    assert model.relative_error_ == pytest.approx(true_error(model, X), abs=1e-9)


@pytest.mark.parametrize("order", [("time", "lat", "lon"), ("lon", "lat", "time")])
def test_land_is_left_out_and_does_not_cost_rank(order):
    X = field()
    X[:, 2:5, 3:6] = np.nan
    X = X.transpose(*order)
    model = Tucker((3, 3, 3)).fit(X.chunk(7))
    np.testing.assert_array_equal(model.reconstruct().isnull(), X.isnull())
    assert model.relative_error_ == pytest.approx(true_error(model, X))
    assert model.relative_error_ < 0.2 * Tucker((3, 3, 3)).fit(X.fillna(0)).relative_error_
    assert true_error(Tucker(max_error=0.05).fit(X), X) <= 0.05


def test_labels_survive_saving_and_reconstruction_is_lazy(tmp_path):
    X = field()
    Tucker({"lat": 3, "lon": 3}).fit(X.chunk(time=9)).save(tmp_path / "model")
    model = tftl.load(tmp_path / "model")
    assert model.core_.dims == ("time", "lat_component", "lon_component")
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        whole, part = model.reconstruct(), model.reconstruct(time=[7, 2], lat=slice(20, 0), lon=3)
    xr.testing.assert_allclose(whole, X, atol=0.05)
    xr.testing.assert_allclose(
        whole, xr.dot(model.core_, *model.factors_.values(), dim=model.core_.dims[1:])
    )
    xr.testing.assert_allclose(part, whole.sel(time=[7, 2], lat=slice(20, 0), lon=3))
    assert (part.name, part.attrs) == ("sst", {"units": "K"})
    with pytest.raises(ValueError, match="not within"):
        model.reconstruct(time=99)


def test_selection_by_position():
    model = Tucker((3, 3, 3)).fit(field().values)
    for index in (np.s_[3], np.s_[..., -1], np.s_[::2, [1, 4]], np.s_[1, 2, 3], np.s_[:0]):
        for lazy in (False, True):
            np.testing.assert_allclose(
                model.reconstruct(index, lazy=lazy), model.reconstruct()[index]
            )


def test_planning_reads_nothing_and_refuses_what_cannot_fit():
    X = da.zeros((10**6, 500, 400), chunks=(10, -1, -1))
    assert Tucker((9, 9, 9)).plan(X).passes == "2 or 3"
    with pytest.raises(MemoryError, match="lower ranks"):
        Tucker((None, 400, 400)).fit(X)


def with_gap(value):
    X = np.ones((8, 9, 30))
    X[2, 3, 4] = value
    return X


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({"rank": (2, 2)}, with_gap(1), "3 are needed"),
        ({"rank": (9, 4, 4)}, with_gap(1), "has size 8"),
        ({"rank": (4, 4, 20)}, with_gap(1), "at most 16"),
        ({"rank": (0, 1, 1)}, with_gap(1), "rank must be"),
        ({"rank": {"depth": 2}}, field(), "'depth'"),
        ({}, with_gap(1), "either rank or max_error"),
        ({"max_error": 5}, with_gap(1), "max_error must be"),
        ({"rank": 2}, with_gap(np.nan), r"1 NaN .* sample 2 at cell \(3, 4\)"),
        ({"rank": 2}, with_gap(np.inf), "1 NaN or infinite"),
        ({"rank": 2}, with_gap(1) * 1e200, "rescale"),
        ({"rank": 2}, with_gap(1) * 1j, "Complex"),
        ({"rank": 2}, np.ones(5), "two axes"),
    ],
)
def test_bad_input(settings, X, message):
    with pytest.raises(ValueError, match=message):
        Tucker(**settings).fit(X)
