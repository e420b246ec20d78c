"""Distances and matrix products, a register-sized block at a time.

A BLAS can give distances only as |x|² + |y|² − 2xy. That cancels far from the origin, leaves equal
rows a little apart, and breaks ties. Summing (x − y)² in a fixed order has none of those faults,
and needs the same inner loop as a product, so one block kernel serves both.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

from tercet.counting.jit import Array, aligned, kernel

_FEATURES = getattr(config, "CPU_FEATURES", None)
_AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES)

# A block's sums stay in registers: 16 of AVX-512's 32, or 8 of AVX2's 16.
BLOCK_ROWS = 4
BLOCK_BYTES = 256 if _AVX512 else 64
# So many terms of one panel stay in the first-level cache while the blocks pass over it.
DEPTH = 128


def _block_kernel(differences: bool) -> Any:
    """Build block(out, i, left, panels, p, first, last, add), a sum over k from first to last:

    out[i : i + BLOCK_ROWS, panel p's columns] = Σ left[i : i + BLOCK_ROWS, k] · panels[p, k]

    With `differences`, the terms are squared differences. With `add`, it adds to `out`.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _, i, _, _, p, first, last, add = arguments
        element = signature.args[0].dtype
        lanes = BLOCK_BYTES * 8 // element.bitwidth
        vector = ir.VectorType(context.get_value_type(element), lanes)
        align = element.bitwidth // 8
        zero = i.type(0)
        multiply_add = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector, [vector] * 3),
            f"llvm.fmuladd.v{lanes}f{element.bitwidth}",
        )

        def at(argument: int, *index: Any) -> Any:
            kind = signature.args[argument]
            array = context.make_array(kind)(context, builder, arguments[argument])
            return cgutils.get_item_pointer(context, builder, kind, array, index)

        def vector_at(argument: int, *index: Any) -> Any:
            return builder.bitcast(at(argument, *index), vector.as_pointer())

        def broadcast(value: Any) -> Any:
            one = builder.insert_element(vector(None), value, zero)
            return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), lanes)(None))

        rows = [builder.add(i, i.type(row)) for row in range(BLOCK_ROWS)]
        outs = [vector_at(0, row, builder.mul(p, p.type(lanes))) for row in rows]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, last, start=first) as loop:
            right = builder.load(vector_at(3, p, loop.index, zero), align=align)
            for row, total in zip(rows, sums, strict=True):
                left = broadcast(builder.load(at(2, row, loop.index)))
                factors = [builder.fsub(right, left)] * 2 if differences else [left, right]
                builder.store(builder.call(multiply_add, [*factors, builder.load(total)]), total)
        with builder.if_then(add):
            for out, total in zip(outs, sums, strict=True):
                earlier = builder.load(out, align=align)
                builder.store(builder.fadd(builder.load(total), earlier), total)
        for out, total in zip(outs, sums, strict=True):
            builder.store(builder.load(total), out, align=align)

    def block(
        _: Any, out: Any, i: Any, left: Any, panels: Any, p: Any, first: Any, last: Any, add: Any
    ) -> Any:
        index = types.intp
        return types.void(out, index, left, panels, index, index, index, types.boolean), emit

    return intrinsic(block)


_distance_block = _block_kernel(differences=True)
_product_block = _block_kernel(differences=False)


@kernel
def whole_blocks(count: int) -> int:
    return (count + BLOCK_ROWS - 1) // BLOCK_ROWS * BLOCK_ROWS


@kernel
def padded(count: int, like: Array) -> int:
    """The count, rounded up to whole panels."""
    width = BLOCK_BYTES // like.itemsize
    return (count + width - 1) // width * width


@kernel
def new_tile(height: int, columns: int, like: Array) -> Array:
    """Room for the functions below to write to. The spare cache line staggers the rows' sets."""
    stride = padded(columns, like) + 64 // like.itemsize
    return aligned(height * stride, like).reshape(height, stride)


@kernel
def as_columns(rows: Array, order: Array) -> Array:
    """The rows, in this order, as panels for `distances`: [panel, coordinate, row in panel]."""
    width, size = BLOCK_BYTES // rows.itemsize, rows.shape[1]
    count = padded(len(order), rows)
    panels = aligned(count * size, rows).reshape(count // width, size, width)
    for j in range(len(order)):
        panel, row, lane = j // width, order[j], j % width
        for k in range(size):
            panels[panel, k, lane] = rows[row, k]
    return panels


@kernel
def as_factors(rows: Array, order: Array, origin: Array) -> Array:
    """The rows, less the origin, as panels for `add_product`: [panel, row, coordinate in panel]."""
    width, size = BLOCK_BYTES // rows.itemsize, rows.shape[1]
    count = padded(size, rows)
    panels = aligned(count * len(order), rows).reshape(count // width, len(order), width)
    for panel in range(len(panels)):
        shift = origin[panel * width : (panel + 1) * width]
        for j in range(len(order)):
            row = rows[order[j], panel * width :]
            for k in range(len(shift)):
                panels[panel, j, k] = row[k] - shift[k]
    return panels


@kernel
def distances(out: Array, rows: Array, panels: Array) -> None:
    """out[i, j] = |rows[i] − column j|². The rows must come in whole blocks."""
    size = rows.shape[1]
    for p in range(len(panels)):
        for first in range(0, size, DEPTH):
            last = min(first + DEPTH, size)
            for i in range(0, len(rows), BLOCK_ROWS):
                _distance_block(out, i, rows, panels, p, first, last, first > 0)


@kernel
def add_product(out: Array, left: Array, panels: Array) -> None:
    """out += left @ factors. The rows of `out` must come in whole blocks."""
    size = panels.shape[1]
    for first in range(0, size, DEPTH):
        last = min(first + DEPTH, size)
        for p in range(len(panels)):
            for i in range(0, len(out), BLOCK_ROWS):
                _product_block(out, i, left, panels, p, first, last, True)
