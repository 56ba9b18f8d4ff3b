"""The objective, its gradient and its normal equations at given factors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap

import numpy as np

from tensorflow_free_tl.algebra import cp
from tensorflow_free_tl.algebra.projection import Projector
from tensorflow_free_tl.solvers.regression.batch import Batch, Objective, joined, take
from tensorflow_free_tl.solvers.regression.kernels import N_LOTS, Form, Linearisation, Residuals
from tensorflow_free_tl.solvers.regression.lockstep import Steps, together
from tensorflow_free_tl.solvers.regression.sources import Source


def residuals_of(
    output: np.ndarray, tensors: np.ndarray, intercepts: np.ndarray, source: Source
) -> Residuals:
    """Express models, given by their predictions at the mean, as the source's kernels need."""
    if not source.has_intercept:
        intercepts = np.zeros_like(intercepts)
    elif source.centre is not None:
        intercepts = intercepts - tensors @ source.centre
    return Residuals(_columns(output, source), tensors, intercepts)


def _columns(output: np.ndarray, source: Source) -> np.ndarray:
    return output if source.outputs is None else np.searchsorted(source.outputs, output)


def tidied(models: Batch, objective: Objective) -> Batch:
    """Balance the factors, and drop the components that a pruning penalty has finished with."""
    shape, penalty = objective.shape, objective.penalty
    factors = cp.balanced(models["factors"], shape)
    if penalty.prunes:
        # Beside its penalty, a component this small can do nothing for the loss, and would only
        # go on shrinking.
        size = cp.mode_norms(factors, shape).prod(axis=2)
        cost = models["strength"][:, None] * penalty.of_size(size, len(shape))
        effect = models["null"][:, None] * (size / models["unit"][:, None]) ** 2
        factors = factors * (effect > 1e-4 * cost)[..., None]
    return models | {"factors": factors}


def linearisation(
    point: Batch, objective: Objective, source: Source, form: Form, modes: cp.Shape | None = None
) -> Linearisation:
    """Return the kernel that evaluates the models."""
    tensors, intercepts = point["tensors"][None], point["intercept"][None]
    if not objective.loss.quadratic:
        tensors = np.stack([point["tensors"], point["previous_tensors"]])
        intercepts = np.stack([point["intercept"], point["previous_intercept"]])
    centre = source.centre
    if centre is not None:
        centre = Projector(centre[None], objective.shape, 1).design(point["factors"], modes)[..., 0]
    return Linearisation(
        residuals_of(point["output"], tensors, intercepts, source),
        objective.loss,
        np.column_stack([point["epsilon"], point["h"], point["previous_h"]]),
        point["factors"],
        objective.shape,
        centre,
        form,
        modes=modes,
    )


def evaluated(
    models: Batch, objective: Objective, sources: Sequence[Source], form: Form, lots: int
) -> Steps[Batch]:
    """Return the models with their sums, the intercept eliminated from the gradient."""
    shape, penalty = objective.shape, objective.penalty
    factors, strength = models["factors"], models["strength"]
    point = models | {"tensors": cp.dense(factors, shape)}
    # The Hessian only has to point the way; the gradient, in float64, says where the minimum is.
    single = form == "matrix" and all(s.benign for s in sources) and strength.max() < 1e20
    summed = partial(_summed, objective, form, lots, single)
    if len(sources) == 1:
        sums = yield from summed(point, sources[0])
    else:
        edges = pairwise(np.searchsorted(point["source"], range(len(sources) + 1)))
        spans = zip(starmap(slice, edges), sources, strict=True)
        parts = [summed(take(point, span), s) for span, s in spans if span.start < span.stop]
        sums = joined((yield from together(parts)))
    value = sums["exact"] + strength * penalty.value(factors, point["tensors"])
    has_intercept = sources[0].has_intercept
    slope, curvature = sums["slope"] * has_intercept, sums["curvature"]
    mean_design = sums["mean_design"] * (has_intercept / curvature[:, None])
    if objective.loss.quadratic and lots == N_LOTS:
        # Curvature is then the same as weight, by which the design is centred already.
        mean_design = np.zeros((len(factors), factors[0].size))
    metrics = 2 * strength[:, None, None, None] * penalty.metrics(factors, shape)

    dense_gradient = point["loss_gradient"] = sums["gradient"]
    if penalty.on_dense:
        dense_gradient = dense_gradient + 2 * strength[:, None] * point["tensors"]
    gradient = cp.pulled_back(dense_gradient, factors, shape)
    if not penalty.on_dense:
        gradient += metrics[:, 0] @ factors
    point |= {
        "objective": value,
        "smooth": value + sums.get("smooth", 0),
        "compared": value + sums.get("compared", 0),
        "gap": sums.get("gap", np.zeros_like(value)),
        "slope": slope,
        "curvature": curvature,
        "mean_design": mean_design,
        "metrics": metrics,
        "dense_gradient": dense_gradient,
        "gradient": gradient.reshape(len(factors), -1) - slope[:, None] * mean_design,
        "normal": sums["normal"],
    }
    if form == "design":
        point["root"] = sums["root"]
    return point


def _summed(
    objective: Objective, form: Form, lots: int, single: bool, point: Batch, source: Source
) -> Steps[Batch]:
    """Return the sums of models that share a source, as if over all its centred samples."""
    # The dual route may already hold the longest mode's design at these factors.
    modes = cp.shorter_modes(objective.shape) if "cholesky" in point else None
    kernel = linearisation(point, objective, source, form, modes)
    sums = yield from source.sum(replace(kernel, lots=lots, single=single))
    if lots < N_LOTS:
        scale = (sums["curvature"] / sums["drawn"])[:, None]
        sums["mean_design"] = sums["mean_design"] * scale
        sums["normal"] = sums["normal"] * scale[..., None]
    if source.constant is not None:
        sums["exact"] = sums["exact"] + source.constant[_columns(point["output"], source)]
    if source.centre is not None:
        sums["gradient"] = sums["gradient"] - sums["slope"][:, None] * source.centre
    return sums
