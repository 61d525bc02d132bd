"""NumPy calls for the ops whose own Python code is slow on large arrays.

Results are laid out with their first axis innermost. That axis holds the points, of which there
are many, so NumPy's inner loops stay long however short the other axes are.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.tensor.basic import Alloc, Join, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    indices_from_subtensor,
)
from scipy import special

from pmbandit.numerics.arrays import add_rows, digamma, log_gamma

type Call = Callable[..., Any]


def _spread(x: Any, *others: Any) -> Any:
    shape = np.broadcast(x, *others).shape
    return x if x.shape == shape else np.broadcast_to(x, shape)


def _switch(condition: Any, yes: Any, no: Any) -> Any:
    """Most conditions check a parameter, and are the same everywhere."""
    count = np.count_nonzero(condition)
    if count in (0, condition.size):
        return _spread(yes if count else no, condition, yes, no)
    out = np.array(_spread(no, condition, yes), np.result_type(yes, no), order="F")
    np.copyto(out, yes, where=condition.astype(bool, copy=False))
    return out


_ELEMENTWISE: dict[type, Call] = {
    ps.Identity: lambda x: x,
    ps.Softplus: lambda x: np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x * 1.0))),
    ps.Sigmoid: lambda x: 1 / (1 + np.exp(-1.0 * x)),
    ps.Log1mexp: lambda x: -np.log1p(1 / np.expm1(0.0 - x)),
    ps.Second: lambda like, x: _spread(x, like),
    ps.Clip: lambda x, low, high: _switch(x < low, low, _switch(x > high, high, x)),
    ps.Switch: _switch,
    ps.GammaLn: log_gamma,
    ps.Psi: digamma,
}


def _elementwise(node: Any) -> Call | None:
    op, dtype = node.op.scalar_op, node.outputs[0].dtype
    if isinstance(op, ps.Cast):
        return partial(np.asarray, dtype=dtype)
    if known := _ELEMENTWISE.get(type(op), getattr(op, "on_arrays", None)):
        return lambda *given: np.asarray(known(*given), dtype)
    name, count, _ = getattr(op, "nfunc_spec", None) or ("", 0, 0)
    ufunc = getattr(special if name.startswith("scipy") else np, name.split(".")[-1], None)
    if not isinstance(ufunc, np.ufunc):
        return None
    options: dict[str, Any] = {"order": "F"} if node.outputs[0].ndim > 1 else {}
    if dtype != "bool" and any(x.dtype != dtype for x in node.inputs):
        options["dtype"] = dtype
    code = np.dtype(dtype).char
    if dtype != "bool" and f"{code * ufunc.nin}->{code}" not in ufunc.types and dtype != "float64":
        return None
    call: Call = partial(ufunc, **options) if options else ufunc
    if count == len(node.inputs):
        return call
    # The small operands of a sum or a product are joined first.
    return lambda *given: reduce(call, sorted(given, key=np.size))


def _shuffle(op: DimShuffle) -> Call:
    dropped = tuple(0 if axis in op.drop else slice(None) for axis in range(op.input_ndim))
    order = [sorted(op.shuffle).index(axis) for axis in op.shuffle]
    added = (*(None if axis == "x" else slice(None) for axis in op.new_order), ...)
    if not op.drop and order == sorted(order):
        return lambda x: x[added]
    return lambda x: x[(*dropped, ...)].transpose(order)[added]


def _joined(axis: int, dtype: str, *parts: Any) -> Any:
    shape = list(parts[0].shape)
    shape[axis] = sum(x.shape[axis] for x in parts)
    return np.concatenate(parts, axis, np.empty(shape, dtype, order="F"))


def _product(a: Any, b: Any) -> Any:
    if a.ndim == b.ndim == 2:
        return (b.T @ a.T).T
    return np.asarray(a @ b)


def _cholesky(matrices: Any) -> Any:
    """Lower factors, with NaN for each matrix that has none."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return np.full(matrices.shape, np.nan)
        return np.stack([_cholesky(x) for x in matrices])


def _add_at(out: Any, index: tuple[Any, ...], added: Any) -> None:
    """``np.add.at``, by a kernel where vectors of positions follow the axis of the points."""
    vectors = index[1:]
    if (
        not (isinstance(index[0], slice) and index[0] == slice(None))
        or len(index) != out.ndim
        or out.dtype != np.float64
        or not vectors
        or not all(np.ndim(x) == 1 and x.dtype.kind == "i" for x in vectors)
    ):
        np.add.at(out, index, added)
        return
    flat = out.reshape(len(out), -1, order="F")
    # Indexing checks the positions, which the kernel would not.
    positions = np.arange(flat.shape[1]).reshape(out.shape[1:], order="F")[vectors]
    if np.shape(added) != (shape := (len(out), len(positions))):
        added = np.broadcast_to(added, shape)
    add_rows(flat.T, positions, np.require(added.T, np.float64, ["C", "W"]))


def _indexing(op: Any, batch: int) -> Call:
    """Picking, setting or adding at an index that is the same along ``batch`` leading axes."""

    def index(given: tuple[Any, ...]) -> tuple[Any, ...]:
        own = [x[(0,) * batch] for x in given] if batch else given
        return (*[slice(None)] * batch, *indices_from_subtensor(own, op.idx_list))

    if isinstance(op, Subtensor | AdvancedSubtensor):
        return lambda x, *given: np.asarray(x[index(given)])

    def changed(x: Any, y: Any, *given: Any) -> Any:
        shape = (*np.broadcast_shapes(x.shape[:batch], y.shape[:batch]), *x.shape[batch:])
        out, at = np.empty(shape, x.dtype, order="F"), index(given)
        out[...] = x
        if batch:  # The batch stays in front where ``y`` has fewer axes than what it changes.
            missing = out[(slice(1), *at[1:])].ndim - y.ndim
            y = np.expand_dims(y, tuple(range(batch, batch + missing)))
        if op.set_instead_of_inc:
            out[at] = y
        elif isinstance(op, IncSubtensor) or op.ignore_duplicates:
            out[at] += y
        else:
            _add_at(out, at, y)
        return out

    return changed


def _repeated(node: Any) -> Call | None:
    """A call for an op that ``Blockwise`` repeats along leading axes."""
    op, batch, name = node.op.core_op, node.op.batch_ndim(node), type(node.op.core_op).__name__
    if name == "Dot" and node.outputs[0].ndim == batch + 2:
        return np.matmul
    if name == "Cholesky" and op.lower:
        return _cholesky
    if isinstance(op, Join):
        return lambda *parts: _joined(
            batch + op.axis,
            node.outputs[0].dtype,
            *(
                _spread(x, *(y[(..., *[slice(1)] * (y.ndim - batch))] for y in parts))
                for x in parts
            ),
        )
    changes = isinstance(op, IncSubtensor | AdvancedIncSubtensor)
    if not all(all(x.type.broadcastable[:batch]) for x in node.inputs[1 + changes :]):
        return None
    if isinstance(op, Split) and len(node.outputs) > 1:
        return lambda x, sizes: np.split(x, np.cumsum(sizes)[:-1], batch + op.axis)
    if isinstance(op, Alloc):
        return partial(_repeated_alloc, batch)
    if isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor):
        # Arrays of positions that a slice parts would move their axis in front of the batch.
        axes = [axis for axis, entry in enumerate(op.idx_list) if isinstance(entry, int)]
        return _indexing(op, batch) if axes[-1] - axes[0] < len(axes) else None
    return _indexing(op, batch) if isinstance(op, Subtensor | IncSubtensor) else None


def _repeated_alloc(batch: int, x: Any, *lengths: Any) -> Any:
    x = np.expand_dims(x, tuple(range(batch, 2 * batch + len(lengths) - x.ndim)))
    return np.broadcast_to(x, (*x.shape[:batch], *(length.item() for length in lengths)))


def array_call(node: Any) -> Call | None:
    """A better call than the op's own, if any. It gives the output, or a list of several."""
    op, out = node.op, node.outputs[0]
    if isinstance(op, Blockwise):
        return _repeated(node)
    if len(node.outputs) > 1:
        return None
    if isinstance(op, TypeCastingOp):
        return lambda x: x
    if isinstance(op, Elemwise):
        return _elementwise(node) if out.ndim else None
    if isinstance(op, DimShuffle):
        return _shuffle(op)
    if isinstance(op, CAReduce) and type(op).__name__ in ("Sum", "All", "Any"):
        return lambda x: np.asarray(op.ufunc.reduce(x, op.axis, op.acc_dtype), out.dtype)
    if isinstance(op, Alloc):
        return lambda x, *shape: np.broadcast_to(x, tuple(map(int, shape)))
    if isinstance(op, Join):
        return partial(_joined, op.axis, out.dtype)
    if isinstance(op, IncSubtensor | AdvancedIncSubtensor):
        return _indexing(op, 0)
    if type(op).__name__ in ("Dot", "BatchedDot"):
        return _product
    return None
