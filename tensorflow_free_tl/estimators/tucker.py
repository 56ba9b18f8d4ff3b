"""Tucker decomposition of a whole tensor."""

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from array_api_compat import is_dask_array

from tensorflow_free_tl.algebra.arrays import Array, namespace
from tensorflow_free_tl.algebra.tucker import Ranks, TuckerTensor, attainable
from tensorflow_free_tl.blocks.opening import open_blocks, working_dtype
from tensorflow_free_tl.blocks.plan import Plan
from tensorflow_free_tl.estimators import ranks as ranking
from tensorflow_free_tl.estimators.base import TensorEstimator
from tensorflow_free_tl.estimators.parameters import NONE, integer, number, one_of, seed_of
from tensorflow_free_tl.estimators.reconstruction import multiplied_out, select
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.labelled.inputs import numeric_values
from tensorflow_free_tl.solvers.decomposition.fixed_error import (
    BEYOND_GRAM,
    decompose_within,
    first_guess,
)
from tensorflow_free_tl.solvers.decomposition.fixed_rank import decompose, measured
from tensorflow_free_tl.solvers.decomposition.routes import (
    SOLVERS,
    Options,
    choose_route,
    streaming_order,
)
from tensorflow_free_tl.solvers.decomposition.source import Source

_BEYOND_FLOAT32 = 1e-5


class Tucker(TensorEstimator):
    """Approximates a tensor by a small core and an orthonormal factor for each mode.

    Parameters
    ----------
    rank : tuple, dict or int
        A rank for every axis, or ranks by dimension name. None, or a name left out, leaves that
        mode alone. One number means that rank in every mode, or as much as the shape allows.
    max_error : float
        In place of `rank`: the relative error to stay within, with ranks as low as can be found.
    solver : {"auto", "hosvd", "hooi", "randomized_hosvd", "randomized_hooi"}
        "auto" is HOOI, from an exact start where that is cheap and a randomized one elsewhere.
    n_oversamples : int
        How many directions beyond its rank are carried for each mode.
    n_power_iter : int, optional
        Extra passes of the randomized start. By default one, if the spectrum decays slowly.
    max_iter : int, optional
        The most rounds of compressing the data and solving. By default 50, and 1 for a tensor of
        more than 2**28 cells.
    tol : float
        HOOI stops when a round lowers the relative error by less than `tol`, and by less than
        ten times `tol` of its value.
    random_state : int, optional
        None is seed 0. The result does not depend on chunks or workers, beyond rounding.
    device : {"cpu", "cuda"}

    Attributes
    ----------
    core_ : array of shape `rank_`
        All-orthogonal and ordered. For labelled input, "lat" becomes "lat_component".
    factors_ : list or dict of arrays of (size, rank)
        A list with None for modes left alone, or for labelled input a dict by dimension.
    singular_values_ : list or dict of arrays of (rank,)
        Each mode's singular values of the approximation.
    rank_ : tuple of int
    relative_error_ : float
        ``‖X - reconstruct()‖ / ‖X‖`` over the cells that have data.
    solver_ : str
    n_iter_, n_passes_ : int
    converged_ : bool
    """

    _rules = {  # noqa: RUF012
        "rank": ranking.RANK,
        "max_error": number("a number from 1e-13 up to, but not, 1", lambda v: 1e-13 <= v < 1)
        | NONE,
        "solver": one_of(*SOLVERS),
        "n_oversamples": integer(0),
        "n_power_iter": integer(0) | NONE,
    }
    _saved = (
        *("_core", "_factors", "_land", "_dtype", "_lazy", "_name", "_units"),
        *("relative_error_", "solver_", "n_iter_", "n_passes_", "converged_"),
    )

    def __init__(
        self,
        rank: Any = None,
        *,
        max_error: float | None = None,
        solver: str = "auto",
        n_oversamples: int = 10,
        n_power_iter: int | None = None,
        max_iter: int | None = None,
        tol: float = 1e-4,
        random_state: Any = None,
        device: str = "cpu",
    ) -> None:
        self._keep_parameters(locals())

    def check_params(self) -> None:
        """Raise ValueError for a bad value, or unless exactly one of rank and max_error is set."""
        super().check_params()
        if (self.rank is None) == (self.max_error is None):
            raise ValueError("Give either rank or max_error, and not both.")

    def fit(self, X: Any, y: Any = None) -> "Tucker":
        """Decompose X: a NumPy, CuPy, Dask or labelled array with two or more axes."""
        values, axes, ranks = self._accept(X)
        source, order = self._source(values, ranks)
        options = self._options(seed_of(self.random_state))
        if self.max_error is None:
            result = decompose(source, tuple(ranks[axis] for axis in order), options)
        else:
            result = decompose_within(source, self.max_error, options)
        result = measured(source, result)
        back = np.argsort(order).tolist()
        model = result.model.transpose(back).fix_signs()
        self._start_fit(axes)
        self._core, self._factors = model.core, list(model.factors)
        self._land = None if source.land is None else source.land.transpose(back)
        self._dtype, self._lazy = source.dtype, is_dask_array(values)
        labelled = isinstance(X, xr.DataArray)
        self._name = X.name if labelled and isinstance(X.name, str) else None
        self._units = str(X.attrs["units"]) if labelled and "units" in X.attrs else None
        self.relative_error_, self.solver_ = result.relative_error, result.solver
        self.n_iter_, self.converged_ = result.n_iter, result.converged
        self.n_passes_ = source.n_passes
        return self

    def plan(self, X: Any, y: Any = None) -> Plan:
        """Say what `fit` would do, without reading X."""
        values, _, ranks = self._accept(X)
        source, order = self._source(values, ranks)
        route = choose_route(source.shape, tuple(ranks[axis] for axis in order), self._options(0))
        route.check(source.memory)
        return route.plan(source.shape, source.nbytes, self._options(0), self.max_error is not None)

    def reconstruct(self, selection: Any = (), *, lazy: bool | None = None, **labels: Any) -> Any:
        """Return the approximation, or a part of it, which costs only that part's work.

        Parameters
        ----------
        selection : dict or NumPy index
            Labels by dimension, as for `DataArray.sel`, or positions, such as ``np.s_[0, :, 2:5]``.
        lazy : bool, optional
            Whether to return a Dask-backed result; by default, if the fitted data was.
        **labels
            Labels by dimension, as keywords.
        """
        self._check_fitted()
        if labels and not isinstance(selection, dict) and selection != ():
            raise ValueError("Select by labels or by positions, not both.")
        indices, axes = select(self._cells, {**dict(selection), **labels} if labels else selection)
        lazy = self._lazy if lazy is None else lazy
        values = multiplied_out(self._model, self._land, indices, self._dtype, lazy)
        return axes.label(values, self._name, {"units": self._units} if self._units else None)

    @property
    def _model(self) -> TuckerTensor:
        return TuckerTensor(self._core, self._factors)

    @property
    def core_(self) -> Any:
        self._check_fitted()
        return ranking.core_axes(self._cells, self._factors).label(self._core)

    @property
    def factors_(self) -> Any:
        self._check_fitted()
        return ranking.labelled_factors(self._cells, self._factors)

    @property
    def rank_(self) -> tuple[int, ...]:
        self._check_fitted()
        return self._core.shape

    @property
    def singular_values_(self) -> Any:
        self._check_fitted()
        spectra = [
            None if factor is None else self._model.singular_values(mode)
            for mode, factor in enumerate(self._factors)
        ]
        return ranking.labelled_spectra(self._cells, spectra)

    def _accept(self, X: Any) -> tuple[Array, Axes, Ranks]:
        self.check_params()
        values = numeric_values(X)
        if values.ndim < 2:
            raise ValueError(f"X must have at least two axes, but has shape {values.shape}.")
        axes = Axes.of(X, X.dims) if isinstance(X, xr.DataArray) else Axes(tuple(values.shape))
        if self.rank is None:
            return values, axes, first_guess(axes.shape)
        ranks = ranking.ranks_for(self.rank, axes)
        if isinstance(self.rank, Integral):
            ranks = attainable(ranks, axes.shape)
        ranking.check_attainable(ranks, axes)
        return values, axes, ranks

    def _source(self, values: Array, ranks: Ranks) -> tuple[Source, tuple[int, ...]]:
        order = streaming_order(tuple(values.shape), ranks, self._options(0))
        is_tight = self.max_error is not None and self.max_error < _BEYOND_FLOAT32
        dtype = "float64" if is_tight else working_dtype(values)
        values = namespace(values).permute_dims(values, order) if order[0] else values
        return Source(values, partial(open_blocks, device=self.device), dtype), order

    def _options(self, seed: int) -> Options:
        max_iter = self.max_iter
        if max_iter is None and self.max_error is not None and self.max_error >= BEYOND_GRAM:
            max_iter = 1
        return Options(self.solver, self.n_oversamples, self.n_power_iter, max_iter, self.tol, seed)
