"""Every route against a slow, literal Algorithm 1, and against scikit-learn."""

from dataclasses import replace

import array_api_strict
import dask.array as da
import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import Ridge
from sklearn.svm import SVR
from tensorly.decomposition import parafac

from tensorflow_free_tl import TensorRidge, TensorSVR
from tensorflow_free_tl.blocks.plan import Memory
from tensorflow_free_tl.solvers.regression import routes
from tensorflow_free_tl.solvers.regression.dual import Dual
from tensorflow_free_tl.solvers.regression.iterative import Iterative
from tensorflow_free_tl.solvers.regression.systems import Primal
from tests.problems import mode_design, penalty_of, planted, tensor_of

SYSTEMS = {"passes": Primal(), "dual": Dual(), "iterative": Iterative()}


@pytest.fixture
def force(monkeypatch):
    choose = routes.choose

    def use(name):
        def forced(*args):
            return replace(choose(*args), name=name, system=SYSTEMS[name])

        if name != "moments":
            monkeypatch.setattr(routes, "gram_is_worthwhile", lambda *args: False)
            monkeypatch.setattr(routes, "choose", forced)

    return use


def ridge_objective(X, y, factors, intercept, alpha, penalty, weights=1.0):
    residual = y - np.tensordot(X, tensor_of(factors), X.ndim - 1) - intercept
    return np.sum(weights * residual**2) + alpha * penalty_of(factors, penalty)


def algorithm_1(X, y, weights, start, rank, alpha, penalty):
    factors = parafac(start, rank, random_state=0).factors
    for _ in range(500):
        for mode, factor in enumerate(factors):
            others = [f.T @ f for i, f in enumerate(factors) if i != mode]
            eta = np.sqrt(sum(np.sum(f**2, axis=0) for f in factors)) + 1e-12
            metric = {
                "frobenius": np.prod(others, axis=0),
                "factor": np.eye(rank),
                "group": np.diag(1 / (2 * eta)),
            }[penalty]
            design = np.c_[mode_design(X, factors, mode).reshape(len(X), -1), np.ones(len(X))]
            system = design.T @ (weights[:, None] * design)
            system[:-1, :-1] += alpha * np.kron(np.eye(len(factor)), metric)
            solution = np.linalg.solve(system, design.T @ (weights * y))
            factors[mode] = solution[:-1].reshape(-1, rank)
    return ridge_objective(X, y, factors, solution[-1], alpha, penalty, weights)


@pytest.mark.parametrize("shape", [(6, 4), (6, 4, 3), (5, 3, 3, 2)])
@pytest.mark.parametrize("penalty", ["frobenius", "factor", "group"])
def test_every_route_reaches_the_objective_of_algorithm_1(force, penalty, shape):
    X, y, true = planted(150, shape, 2, noise=0.1, seed=3)
    X, y, weights = X + 2, y + 5, np.linspace(0.5, 2, 150)
    expected = algorithm_1(X, y, weights, true, 2, 3.0, penalty)
    for route in ["moments", *SYSTEMS]:
        force(route)
        model = TensorRidge(2, alpha=3.0, penalty=penalty, tol=1e-9).fit(X, y, weights)
        assert model.route_ == route
        reached = ridge_objective(X, y, model.factors_, model.intercept_, 3.0, penalty, weights)
        assert model.objective_ == pytest.approx(reached, rel=1e-9)
        assert reached == pytest.approx(expected, rel=2e-4)
        assert reached <= expected * (1 + 1e-7)
        np.testing.assert_allclose(tensor_of(model.factors_), model.coef_, atol=1e-12)


def test_the_closed_form_reaches_the_minimum_that_bfgs_finds():
    X, y, _ = planted(80, (4, 3), 1)

    def objective(theta):
        return ridge_objective(X, y, [theta[:4, None], theta[4:7, None]], theta[7], 2, "frobenius")

    model = TensorRidge(1, alpha=2.0, tol=1e-10).fit(X, y)
    assert model.objective_ == pytest.approx(minimize(objective, np.ones(8)).fun, rel=1e-7)


@pytest.mark.parametrize("penalty", ["frobenius", "factor", "group"])
def test_routes_agree_under_the_insensitive_loss(force, penalty):
    X, y, _ = planted(150, (6, 4, 3), 2, noise=0.2, seed=3)
    objectives = []
    for route in SYSTEMS:
        force(route)
        model = TensorSVR(2, C=0.5, epsilon=0.1, penalty=penalty).fit(X + 2, y)
        loss = np.maximum(np.abs(y - model.predict(X + 2)) - 0.1, 0).sum()
        objectives.append(0.5 * loss + penalty_of(model.factors_, penalty) / 2)
        assert model.objective_ == pytest.approx(objectives[-1], rel=1e-9)
    assert max(objectives) < 1.002 * min(objectives)


@pytest.mark.parametrize(
    ("route", "n", "shape"),
    [
        ("moments", 200, (5, 4)),
        ("moments", 10, (5, 4)),
        ("dual", 40, (30, 20)),
        ("passes", 200, (5, 4)),
        ("iterative", 200, (5, 4)),
    ],
)
def test_full_rank_is_ridge(force, route, n, shape):
    X, y, _ = planted(n, shape, correlation=0.7)
    Y, weights = np.c_[y, y**2], np.linspace(0, 2, n)
    if route in ("passes", "iterative"):
        force(route)
    expected = Ridge(alpha=0.7).fit(X.reshape(n, -1) + 3, Y, weights)
    for rank, data in [("full", X + 3), (3, X.reshape(n, -1) + 3)]:
        model = TensorRidge(rank, alpha=0.7, penalty="factor").fit(data, Y, weights)
        assert model.route_ == route
        np.testing.assert_allclose(model.coef_.reshape(2, -1), expected.coef_, atol=1e-6)
        np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-5)


@pytest.mark.parametrize("epsilon", [0, 0.1, 1.0])
@pytest.mark.parametrize("C", [0.01, 1, 1000])
@pytest.mark.parametrize(("n", "shape"), [(60, (3, 2)), (30, (8, 7))])
def test_convex_problems_match_libsvm(n, shape, C, epsilon):
    X, y, _ = planted(n, shape)
    flat = X.reshape(n, -1)

    def objective(model, data):
        loss = np.maximum(np.abs(y - model.predict(data)) - epsilon, 0).sum()
        return C * loss + np.sum(model.coef_**2) / 2

    expected = objective(SVR(kernel="linear", C=C, epsilon=epsilon, tol=1e-9).fit(flat, y), flat)
    for data, rank in [(X, "full"), (flat, 2)]:
        reached = objective(TensorSVR(rank, C=C, epsilon=epsilon).fit(data, y), data)
        # libsvm caches its kernel in float32, which at large C leaves it above the minimum.
        assert expected * (0.999 if C < 1000 else 0.9) <= reached <= expected * 1.001


@pytest.mark.parametrize("route", ["moments", *SYSTEMS])
@pytest.mark.parametrize("estimator", [TensorRidge, TensorSVR])
def test_kernels_need_only_the_array_api(force, estimator, route):
    X, y, _ = planted(60)
    X[:, 0, 0, 0], y[[3, 40]] = np.nan, np.nan
    force(route)
    fits = [
        estimator(2, tol=1e-2).fit(data, y, np.linspace(1, 2, 60))
        for data in (X, array_api_strict.asarray(X))
    ]
    np.testing.assert_allclose(fits[1].coef_, fits[0].coef_, atol=1e-4)
    predicted = fits[0].predict(array_api_strict.asarray(X))
    np.testing.assert_allclose(predicted, fits[0].predict(X))


@pytest.mark.parametrize(
    ("n", "shape", "rank", "route"),
    [
        (10**7, (6, 5, 9), 4, "moments"),
        (60_000, (64, 64, 8), 3, "passes"),
        (1400, (944, 4, 8), 4, "dual"),
        (60_000, (64, 64, 8), "full", "iterative"),
        (10**5, (20_000, 10), 4, "iterative"),
    ],
)
def test_the_route_follows_the_shape(client, n, shape, rank, route):
    X = da.zeros((n, *shape), dtype="float32", chunks=(2**22 // np.prod(shape), *shape))
    assert TensorRidge(rank).plan(X, np.zeros(n, "float32")).route == route


def test_a_problem_too_large_is_refused_with_advice():
    with pytest.raises(MemoryError, match="more memory"):
        routes.choose((10**4, 10**4), 3, 100, False, Memory(10**9, 10**8))
    X = da.zeros((10, 3000, 3000), chunks=(1, -1, -1))
    with pytest.raises(MemoryError, match="fewer outputs"):
        TensorRidge().fit(X, np.zeros((10, 10**5)))


@pytest.mark.parametrize("rare", [False, True])
def test_a_hessian_from_some_of_many_samples_leads_to_the_same_minimum(force, rare):
    X, y, _ = planted(40_000, (5, 4), correlation=0.8)
    if rare:
        X[3:, 0] = 0
        y[:3] += 50
    expected = TensorRidge(2, alpha=1.0, tol=1e-8).fit(X, y)
    force("passes")
    for data in (X, da.from_array(X, 7000)):
        model = TensorRidge(2, alpha=1.0).fit(data, y)
        assert model.objective_ == pytest.approx(expected.objective_, rel=1e-3)


@pytest.mark.parametrize("route", ["moments", "passes"])
def test_spare_components_without_a_penalty_do_not_stall_the_fit(force, route):
    force(route)
    X, y, _ = planted(400, (4, 3, 3, 2), 3, noise=1e-3, seed=321)
    model = TensorRidge(6, alpha=0).fit(X, y)
    assert model.objective_ < 400 * 1e-3**2


@pytest.mark.parametrize("scale", [1e-12, 1e-4, 1, 1e5, 1e12])
@pytest.mark.parametrize("correlation", [0.5, 0.999])
def test_the_moments_route_keeps_its_digits_at_any_scale(scale, correlation):
    X, y, _ = planted(400, (5, 4, 3), 2, noise=0, correlation=correlation)
    model = TensorRidge(2, alpha=0).fit(X * scale, y)
    assert np.std(model.predict(X * scale) - y) < 1e-6
