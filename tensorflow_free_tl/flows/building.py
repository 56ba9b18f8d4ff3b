"""From settings to unfitted estimators, whose parameters are checked as they are built."""

from typing import Any

import tensorflow_free_tl as tftl
from tensorflow_free_tl.flows.stage_settings import DecomposeSettings, ModelSettings

SHUFFLED_FOLDS = 5
CLUSTER_FOLDS = 3
DEFAULT_EXPLAINED_VARIANCE = 0.97


def build_model(settings: ModelSettings, sample_dim: str | None = None, device: str = "cpu") -> Any:
    """Return the estimator for these settings: a search if the rank or the strength is open."""
    shared = {"sample_dim": sample_dim, "device": device, "random_state": settings.random_state}
    if settings.model == "subspace":
        rank = tuple(None if size == "full" else size for size in settings.rank or ()) or None
        return _checked(tftl.SubspaceClassifier, rank=rank, n_basis=settings.n_basis, **shared)
    regressor = _regressor(settings, shared)
    if not settings.n_clusters:
        return regressor
    counts = settings.n_clusters
    return _checked(
        tftl.LocalRegressor,
        regressor=regressor,
        n_clusters=counts[0] if len(counts) == 1 else list(counts),
        cv=_folds(settings, settings.cv or CLUSTER_FOLDS),
        **shared,
    )


def build_reduction(settings: ModelSettings, device: str = "cpu") -> Any:
    """Return the MPCA that goes ahead of the regressor, or None. PCA is its one-mode case."""
    if settings.reduce is None:
        return None
    share = settings.explained_variance
    return _checked(
        tftl.MPCA,
        explained_variance=DEFAULT_EXPLAINED_VARIANCE if share is None else share,
        random_state=settings.random_state,
        device=device,
    )


def build_tucker(settings: DecomposeSettings, device: str = "cpu") -> Any:
    """Return the decomposition for these settings."""
    params = settings.model_dump() | {"rank": settings.parsed_rank()}
    return _checked(tftl.Tucker, **params, device=device)


def _regressor(settings: ModelSettings, shared: dict[str, Any]) -> Any:
    is_ridge = settings.model == "ridge"
    strength = "alpha" if is_ridge else "C"
    value, values = getattr(settings, strength), getattr(settings, f"{strength}s")
    rank = ("full",) if settings.reduce else settings.rank
    params = shared | settings.model_dump(
        include={"penalty", "epsilon", "max_iter", "tol", "n_init"}
    )
    if settings.cv == 0 or (rank is not None and value is not None):
        fixed = tftl.TensorRidge if is_ridge else tftl.TensorSVR
        return _checked(fixed, rank=rank and rank[0], **{strength: value}, **params)
    search = tftl.TensorRidgeCV if is_ridge else tftl.TensorSVRCV
    grid = {"ranks": rank or settings.ranks, f"{strength}s": values if value is None else (value,)}
    return _checked(search, **grid, cv=_folds(settings, settings.cv), **params)


def _folds(settings: ModelSettings, n_folds: int | None) -> Any:
    if not settings.shuffle or n_folds == 1:
        return n_folds
    from sklearn.model_selection import KFold

    return KFold(n_folds or SHUFFLED_FOLDS, shuffle=True, random_state=settings.random_state)


def _checked(kind: type, **params: Any) -> Any:
    estimator = kind(**{name: value for name, value in params.items() if value is not None})
    estimator.check_params()
    return estimator
