"""Unfoldings and mode products. Everything is in C order, as NumPy stores it."""

from math import prod

from tensorflow_free_tl.algebra.arrays import Array, namespace


def unfold(tensor: Array, mode: int) -> Array:
    """Return the (size of mode, everything else) matrix; this copies unless mode is 0."""
    xp = namespace(tensor)
    return xp.reshape(xp.moveaxis(tensor, mode, 0), (tensor.shape[mode], -1))


def around(tensor: Array, mode: int) -> Array:
    """View the tensor as (modes before, mode, modes after)."""
    shape = tensor.shape
    return namespace(tensor).reshape(
        tensor, (prod(shape[:mode]), shape[mode], prod(shape[mode + 1 :]))
    )


def mode_product(tensor: Array, matrix: Array, mode: int) -> Array:
    """Replace each fibre f along `mode` by ``matrix @ f``, without unfolding the tensor."""
    view = around(tensor, mode)
    product = view[:, :, 0] @ matrix.T if view.shape[2] == 1 else matrix @ view
    shape = (*tensor.shape[:mode], matrix.shape[0], *tensor.shape[mode + 1 :])
    return namespace(tensor).reshape(product, shape)


def mode_gram(tensor: Array, mode: int) -> Array:
    """Return the unfolding along `mode` times its own transpose."""
    view = around(tensor, mode)
    before, size, after = view.shape
    if after == 1:
        return view[:, :, 0].T @ view[:, :, 0]
    if before > 1 and after >= 4 * size:
        return namespace(tensor).sum(view @ view.mT, axis=0)
    matrix = unfold(tensor, mode)
    return matrix @ matrix.T
