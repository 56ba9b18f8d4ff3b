"""Multilinear principal component analysis."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import TransformerMixin

from tensorflow_free_tl.algebra.arrays import Array, like, namespace
from tensorflow_free_tl.algebra.modes import expand, project, unfold
from tensorflow_free_tl.algebra.tucker import Bases, Ranks
from tensorflow_free_tl.blocks.block import Block
from tensorflow_free_tl.blocks.mapping import map_samples
from tensorflow_free_tl.blocks.missing import masked, refuse_gaps
from tensorflow_free_tl.blocks.opening import open_blocks, working_dtype
from tensorflow_free_tl.blocks.plan import Plan
from tensorflow_free_tl.estimators import ranks as ranking
from tensorflow_free_tl.estimators.base import TensorEstimator
from tensorflow_free_tl.estimators.parameters import FLAG, NONE, number, seed_of
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.labelled.inputs import Samples, split_like, split_samples
from tensorflow_free_tl.solvers.decomposition import principal
from tensorflow_free_tl.solvers.decomposition.routes import Options
from tensorflow_free_tl.solvers.decomposition.source import Source

_PAPERS_SHARE = 0.97


class MPCA(TransformerMixin, TensorEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Projects centred samples on an orthonormal factor for each mode. With one mode it is PCA.

    Parameters
    ----------
    rank : tuple, dict or int, optional
        A rank for each of a sample's modes, as for `Tucker`.
    explained_variance : float, optional
        In place of `rank`: the share of the total variance to keep, in as few features as can be
        found. If neither is given it is 0.97.
    flatten : bool
        Whether `transform` gives a vector for each sample, for estimators that need one.
    sample_dim : str or int, optional
        By default the first. Results have the samples first.
    max_iter : int, optional
        The most HOOI sweeps, one pass each. By default 10, and 1 for more than 2**28 cells.
    tol : float
        HOOI stops when a sweep explains less than this share of the variance more.
    random_state : int, optional
        Seeds the sketches of modes longer than 1,024. None is seed 0.
    device : {"cpu", "cuda"}

    Attributes
    ----------
    mean_ : array shaped like a sample
        NaN in cells that every sample lacks.
    factors_, singular_values_ : list or dict of arrays, as for `Tucker`
    rank_ : tuple of int
    explained_variance_ratio_ : array of shape `rank_`
        Each feature's share of the total variance.
    n_iter_, n_passes_ : int
    converged_ : bool
    """

    _rules = {  # noqa: RUF012
        "rank": ranking.RANK,
        "explained_variance": number("a number above 0, up to 1", lambda v: 0 < v <= 1) | NONE,
        "flatten": FLAG,
    }
    _saved = (
        *("_mean", "_land", "_factors", "_energies", "_energy"),
        *("n_iter_", "n_passes_", "converged_"),
    )

    def __init__(
        self,
        rank: Any = None,
        *,
        explained_variance: float | None = None,
        flatten: bool = False,
        sample_dim: Any = None,
        max_iter: int | None = None,
        tol: float = 1e-5,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def check_params(self) -> None:
        """Raise ValueError for a bad value, or if both rank and explained_variance are set."""
        super().check_params()
        if self.rank is not None and self.explained_variance is not None:
            raise ValueError("Give either rank or explained_variance, and not both.")

    def fit(self, X: Any, y: Any = None) -> "MPCA":
        """Find the mean and the factors of X, (n_samples, *modes)."""
        samples, ranks, source = self._accept(X)
        mean, land = source.centre()
        options = Options(max_iter=self.max_iter, tol=self.tol, seed=seed_of(self.random_state))
        share = self.explained_variance or _PAPERS_SHARE
        found = principal.principal_components(source, ranks, share, options)
        self._start_fit(samples.cells)
        self._mean, self._land, self._factors = mean, land, list(found.factors[1:])
        self._energies, self._energy = found.energies, source.energy
        self.n_iter_, self.converged_ = found.n_iter, found.converged
        self.n_passes_ = source.n_passes
        return self

    def plan(self, X: Any, y: Any = None) -> Plan:
        """Say what `fit` would do, without reading X."""
        _, ranks, source = self._accept(X)
        in_task = 16 * principal.working_values(source.shape, ranks or (32,) * len(source.shape))
        on_driver = 2 * in_task + 24 * source.size * principal.is_wide(source.shape)
        passes = f"{4 if ranks is None else min(3, len(ranks))} or more, and 1 for each HOOI sweep"
        return Plan("each mode's scatter, then HOOI", passes, source.nbytes, on_driver, in_task)

    def transform(self, X: Any) -> Any:
        """Return the features, (n_samples, *rank_) or flattened; lazily if X is Dask-backed."""
        samples = self._new_samples(X)
        features = self._features(self.flatten)
        kernel = partial(_projected, self._mean, self._land, self._bases, features.shape)
        return self._mapped(kernel, samples, features)

    def inverse_transform(self, X: Any) -> Any:
        """Return the samples that features stand for, (n_samples, *modes)."""
        self._check_fitted()
        features = split_like(X, self._features(self.flatten), None, "MPCA.inverse_transform")
        kernel = partial(_restored, np.asarray(self.mean_), self._bases, self.rank_)
        return self._mapped(kernel, features, self._cells)

    @property
    def mean_(self) -> Any:
        self._check_fitted()
        land = False if self._land is None else self._land
        return self._cells.label(np.where(land, np.nan, self._mean))

    @property
    def factors_(self) -> Any:
        self._check_fitted()
        return ranking.labelled_factors(self._cells, self._factors)

    @property
    def rank_(self) -> tuple[int, ...]:
        self._check_fitted()
        return self._energies.shape

    @property
    def explained_variance_ratio_(self) -> Any:
        self._check_fitted()
        return self._features(False).label(self._energies / (self._energy or 1))

    @property
    def singular_values_(self) -> Any:
        self._check_fitted()
        spectra = [
            None if factor is None else np.sqrt(unfold(self._energies, mode).sum(axis=1))
            for mode, factor in enumerate(self._factors)
        ]
        return ranking.labelled_spectra(self._cells, spectra)

    @property
    def _bases(self) -> Bases:
        return [None, *self._factors]

    def _accept(self, X: Any) -> tuple[Samples, Ranks | None, Source]:
        self.check_params()
        samples = split_samples(X, self.sample_dim)
        ranks = None if self.rank is None else (None, *ranking.ranks_for(self.rank, samples.cells))
        return samples, ranks, Source(samples.values, partial(open_blocks, device=self.device))

    def _features(self, flat: bool) -> Axes:
        if not flat:
            return ranking.core_axes(self._cells, self._factors)
        size = prod(self.rank_)
        return Axes.named("feature", size) if self._cells.dims else Axes((size,))

    def _mapped(self, kernel: Any, samples: Samples, axes: Axes) -> Any:
        dtype = working_dtype(samples.values)
        values = map_samples(kernel, samples.values, axes.shape, dtype, device=self.device)
        if samples.axis.dims and axes.dims is None:
            names = tuple(f"dim_{mode + 1}" for mode in range(len(axes.shape)))
            axes = Axes(axes.shape, names, xr.Dataset())
        return (samples.axis + axes).label(values)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _projected(
    mean: np.ndarray, land: np.ndarray | None, bases: Bases, shape: tuple[int, ...], block: Block
) -> Array:
    refuse_gaps(block, land)
    values, xp = masked(block.values, land), namespace(block.values)
    centre = like(mean[None], values)
    if values.dtype == xp.float64:
        # There are digits to spare, so the mean can come off the far smaller result.
        features = project(values, bases) - project(centre, bases)
    else:
        features = project(values - centre, bases)
    return xp.reshape(features, (features.shape[0], *shape))


def _restored(mean: np.ndarray, bases: Bases, ranks: tuple[int, ...], block: Block) -> Array:
    refuse_gaps(block, None)
    features = namespace(block.values).reshape(block.values, (block.values.shape[0], *ranks))
    return expand(features, bases) + like(mean, features)
