"""Figures of fitted models and their errors.

Each function returns a Matplotlib Figure and leaves pyplot alone; call its `savefig`.
"""

from tensorflow_free_tl.plots.decompositions import basis_images, match, singular_values
from tensorflow_free_tl.plots.errors import cumulative_scores, joint_errors, predictions, skeletons
from tensorflow_free_tl.plots.regressors import components, convergence, search, weights

__all__ = [
    "basis_images",
    "components",
    "convergence",
    "cumulative_scores",
    "joint_errors",
    "match",
    "predictions",
    "search",
    "singular_values",
    "skeletons",
    "weights",
]
