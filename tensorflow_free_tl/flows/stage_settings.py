"""What the fit and decompose stages can be told, by flags and by job files alike.

Types are checked here. The ranges of values are checked by the estimators' own ``check_params``.
"""

from typing import Literal, Self

from pydantic import model_validator

from tensorflow_free_tl.flows.settings import Settings
from tensorflow_free_tl.flows.values import Conditions, Counts, NamedRanks, Numbers, Ranks

_REGRESSION = {"ranks", "penalty", "cv", "groups", "shuffle", "n_clusters", "n_init"}
_REGRESSION |= {"max_iter", "tol", "reduce", "explained_variance"}
_OWN_KEYS = {
    "ridge": {*_REGRESSION, "alpha", "alphas"},
    "svr": {*_REGRESSION, "C", "Cs", "epsilon"},
    "subspace": {"n_basis"},
}


class DataSettings(Settings):
    """The variables and samples to use. A name left out is the model's own, or else x and y."""

    x: str | None = None
    y: str | None = None
    sample_dim: str | None = None
    select: Conditions = {}  # noqa: RUF012


class ModelSettings(Settings):
    """A regressor or a classifier. A rank or strength that is left out is searched for.

    Parameters
    ----------
    model
        Tensor ridge regression, support tensor regression, or the subspace classifier.
    rank
        CP rank, or "full" for the vector model. For subspace, one rank a mode, such as 17,17.
    ranks
        Ranks to search, such as 1,2,4,full.
    alpha
        Strength of the ridge penalty.
    alphas
        Values of alpha to search.
    C
        Weight of the SVR loss.
    Cs
        Values of C to search.
    epsilon
        Errors below this cost nothing in SVR. By default it follows the targets' scale.
    penalty
        The default is frobenius. With group, rank is the starting rank.
    cv
        Number of contiguous validation folds; 5 to 10 by default. With 0 no rank or strength
        is searched: one that is not given takes the estimator's default, which follows the data's
        scale.
    groups
        A coordinate whose values must not lie on both sides of a validation split.
    shuffle
        Draw validation folds at random, for samples that are sorted by their target.
    n_clusters
        Fit a local model in each of this many target clusters. A list is searched.
    reduce
        Reduce the inputs first, and fit a vector model to what is left.
    explained_variance
        Share of the variance that reduce keeps; 0.97 by default.
    n_basis
        Basis images for each class of the subspace classifier.
    max_iter
        Most iterations of the solver.
    tol
        Relative change of the objective at which the solver stops.
    n_init
        Number of restarts.
    random_state
        Seed of everything random.
    """

    model: Literal["ridge", "svr", "subspace"] = "ridge"
    rank: Ranks = None
    ranks: Ranks = None
    alpha: float | None = None
    alphas: Numbers = None
    C: float | None = None
    Cs: Numbers = None
    epsilon: float | None = None
    penalty: Literal["frobenius", "factor", "group"] | None = None
    cv: int | None = None
    groups: str | None = None
    shuffle: bool = False
    n_clusters: Counts = None
    reduce: Literal["pca", "mpca"] | None = None
    explained_variance: float | None = None
    n_basis: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    n_init: int | None = None
    random_state: int = 0

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        allowed = {"model", "rank", "random_state", *_OWN_KEYS[self.model]}
        given = self.keys_within(allowed, f"model {self.model}")
        rivals = [("rank", "ranks"), ("alpha", "alphas"), ("C", "Cs"), ("groups", "shuffle")]
        rivals += [("reduce", key) for key in ("rank", "ranks", "penalty", "n_clusters")]
        for pair in rivals:
            if given.issuperset(pair):
                raise ValueError(f"give {pair[0]} or {pair[1]}, not both")
        if self.cv == 0 and (grids := given & {"ranks", "alphas", "Cs"}):
            raise ValueError(f"{min(grids)} needs cv above 0")
        if "explained_variance" in given and not self.reduce:
            raise ValueError("explained_variance needs reduce")
        if self.model != "subspace" and self.rank is not None and len(self.rank) != 1:
            raise ValueError("rank takes one value; use ranks to search several")
        return self

    @property
    def is_tuned_vector_model(self) -> bool:
        """Whether this is plain ridge or SVR with its strength chosen by validation."""
        plain = self.rank == ("full",) and not self.n_clusters and self.model != "subspace"
        return plain and self.alpha is None and self.C is None and self.cv != 0

    def vector_baseline(self) -> "ModelSettings":
        """Return the tuned vector model that has this model's loss and validation folds."""
        kept = self.model_dump(include={"model", "epsilon", "groups", "shuffle", "random_state"})
        return ModelSettings(**kept, rank=("full",), cv=self.cv or None)


class DecomposeSettings(Settings):
    """A Tucker decomposition, to given ranks or to a given error.

    Parameters
    ----------
    rank
        One rank an axis, such as 17,17,40, or ranks by name, such as lat=5,lon=8. An axis that
        is marked "full", or is not named, is left alone.
    max_error
        Largest relative error; the ranks are then found.
    solver
        By default it is picked from the shape.
    n_oversamples
        Extra directions that the randomized solver sketches.
    random_state
        Seed of the sketches.
    """

    rank: NamedRanks = None
    max_error: float | None = None
    solver: str | None = None
    n_oversamples: int | None = None
    random_state: int = 0

    @model_validator(mode="after")
    def _has_one_goal(self) -> Self:
        if (self.rank is None) == (self.max_error is None):
            raise ValueError("give either rank or max_error")
        self.parsed_rank()
        return self

    def parsed_rank(self) -> tuple[int | None, ...] | dict[str, int | None] | None:
        """Return the rank in the form that ``Tucker`` takes."""
        if self.rank is None:
            return None
        names, _, texts = zip(*(item.rpartition("=") for item in self.rank), strict=True)
        if any(names) != all(names) or not all(t == "full" or t.isdecimal() for t in texts):
            raise ValueError("write rank as 17,17,40 or as lat=5,lon=8")
        ranks = tuple(None if text == "full" else int(text) for text in texts)
        return dict(zip(names, ranks, strict=True)) if all(names) else ranks
