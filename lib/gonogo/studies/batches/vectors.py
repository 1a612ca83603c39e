"""SIMD vectors for Numba, which on its own would neither keep them in registers nor use 512 bits.

An array of shape (count, lanes) in C order holds `count` vectors. They take -, * and /, and the functions here.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gonogo.studies.rivals.packed import VECTOR_BYTES


def lanes_of(dtype: np.dtype) -> int:
    return VECTOR_BYTES // dtype.itemsize


class Vector(numba.types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.lanes = dtype, 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _define(function: Callable[..., Any], instruction: str) -> None:
    type_callable(function)(lambda _: lambda a, b: a if isinstance(a, Vector) and a == b else None)
    lower_builtin(function, Vector, Vector)(
        lambda _, builder, __, operands: getattr(builder, instruction)(*operands, flags=["contract"])
    )


_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _of_llvm(name: str) -> Any:
    @intrinsic
    def function(context: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind, full_name = arguments[0].type, f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
            declared = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), full_name)
            return builder.call(declared, arguments)

        return vector(vector), generate

    return function


magnitude, root = _of_llvm("fabs"), _of_llvm("sqrt")


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any = None) -> Any:
    """To the vector that starts `offset` numbers into the array."""
    data = context.make_array(kind)(context, builder, array).data
    start = data if offset is None else builder.gep(data, [offset])
    return builder.bitcast(start, context.get_value_type(Vector(kind.dtype)).as_pointer())


def _shuffled(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


@intrinsic
def load(context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.gep(_pointer(context, builder, array, arguments[0]), [arguments[1]]), align=1)

    return Vector(array.dtype)(array, numba.intp), generate


@intrinsic
def store(context: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = builder.gep(_pointer(context, builder, array, arguments[0]), [arguments[1]])
        builder.store(arguments[2], place, align=1)

    return numba.void(array, numba.intp, vector), generate


@intrinsic
def filled(context: Any, like: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(*arguments, ir.IntType(32)(0))
        return _shuffled(builder, first, first, [0] * like.lanes)

    return like(like, like.dtype), generate


def _selection(comparison: str) -> Any:
    @intrinsic
    def function(context: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments[:2]), *arguments[2:])

        return then(a, b, then, otherwise), generate

    return function


if_greater, if_equal = _selection(">"), _selection("==")


@intrinsic
def interleave(context: Any, source: Any, start: Any, stride: Any, target: Any, index: Any) -> Any:
    """Transposes a square: lane l of the target's vector index + k becomes source.flat[start + l * stride + k]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        given, offset, step, result, first = arguments
        lanes = Vector(source.dtype).lanes
        offsets = [builder.add(offset, builder.mul(step, step.type(lane))) for lane in range(lanes)]
        rows = [builder.load(_pointer(context, builder, source, given, each), align=1) for each in offsets]
        zipped, half = [k // 2 + k % 2 * lanes for k in range(2 * lanes)], lanes // 2
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [_shuffled(builder, *pair, part) for pair in pairs for part in (zipped[:lanes], zipped[lanes:])]
        for k, row in enumerate(rows):
            place = builder.gep(_pointer(context, builder, target, result), [builder.add(first, first.type(k))])
            builder.store(row, place, align=1)

    return numba.void(source, numba.intp, numba.intp, target, numba.intp), generate
