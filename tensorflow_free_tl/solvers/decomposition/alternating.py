"""The route for tensors of moderate size: HOOI itself, with its large products made in passes.

Each pass projects one of two groups of modes on its factors, and the driver updates all others.
That takes more passes than the other routes, but each is a single thin product.
"""

from dataclasses import dataclass

import numpy as np

from tensorflow_free_tl.algebra.tucker import Bases, Ranks, TuckerTensor
from tensorflow_free_tl.solvers.decomposition.dense import hosvd
from tensorflow_free_tl.solvers.decomposition.scatter import gaussian
from tensorflow_free_tl.solvers.decomposition.short_modes import compress
from tensorflow_free_tl.solvers.decomposition.source import Source


@dataclass(frozen=True)
class Alternate:
    """Projects the modes of its two `groups` by turns; the first mode is in neither."""

    ranks: Ranks
    groups: tuple[list[int], list[int]]
    n_oversamples: int
    seed: int
    exact = False

    def start(self, source: Source) -> TuckerTensor:
        """Sketch one group, and project the other on the factors that the sketch gives it."""
        sketches: list[np.ndarray | None] = [None] * len(self.ranks)
        for mode in self.groups[0]:
            size, rank = source.shape[mode], self.ranks[mode] or 1
            # A wider sketch starts nearer the HOSVD, and less often ends in a poor optimum.
            width = max(rank, min(rank + self.n_oversamples, size // 4))
            sketches[mode] = gaussian(self.seed, mode, (size, width))
        others = tuple(None if m in self.groups[0] else rank for m, rank in enumerate(self.ranks))
        return self._project(source, hosvd(compress(source, sketches).core, others).factors, 1)

    def refine(
        self, source: Source, model: TuckerTensor, held: TuckerTensor, worthwhile: float
    ) -> TuckerTensor:
        """Project the group that was last updated."""
        return self._project(source, model.factors, held.factors[self.groups[1][0]] is None)

    def _project(self, source: Source, factors: Bases, group: int) -> TuckerTensor:
        return compress(
            source, [f if m in self.groups[group] else None for m, f in enumerate(factors)]
        )
