"""What every estimator shares: checking parameters, and saving."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from tensorflow_free_tl.estimators.parameters import COMMON, Rule
from tensorflow_free_tl.labelled.axes import Axes
from tensorflow_free_tl.labelled.inputs import Samples, split_like


class TensorEstimator(BaseEstimator):
    """Base of the estimators.

    A subclass gives `_rules` for its own parameters, and names in `_saved` the attributes that
    make up its saved form. Those hold what `storage.models.write_state` accepts, `Axes`, or other
    estimators of ours. `fit` calls `_start_fit` once the input is accepted.
    """

    _rules: ClassVar[Mapping[str, Rule]] = {}
    _saved: ClassVar[tuple[str, ...]] = ()

    def check_params(self) -> None:
        """Raise ValueError if a parameter has a value that it cannot take."""
        rules = {**COMMON, **self._rules}
        for name, value in self.get_params(deep=False).items():
            if not rules[name].accepts(value):
                raise ValueError(f"{name} must be {rules[name].text}; got {value!r}.")

    def save(self, path: Any, *, overwrite: bool = False) -> None:
        """Write the fitted model to a folder or URL, for `tftl.load`."""
        from tensorflow_free_tl.estimators.saving import save

        self._check_fitted()
        save(self, path, overwrite=overwrite)

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments, given its ``locals()``, as scikit-learn requires."""
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _start_fit(self, cells: Axes) -> None:
        self._cells = cells
        self.n_features_in_ = cells.size
        self.metadata_: dict[str, Any] = {}

    def _check_fitted(self) -> None:
        # scikit-learn's own check takes longer than a small prediction.
        if "_cells" not in vars(self):
            check_is_fitted(self, "_cells")

    def _new_samples(self, X: Any) -> Samples:
        self._check_fitted()
        return split_like(X, self._cells, getattr(self, "sample_dim", None), type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
