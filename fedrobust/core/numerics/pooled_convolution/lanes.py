"""A whole number of vectors of floats, which a Numba function keeps in registers.

Numba vectorises only innermost loops, so by itself it cannot carry such sums through a loop.
An index counts an array's values in memory order, and is not checked.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types

WIDTH = 8
# Its first parameter is Numba's own, which a caller does not pass.
intrinsic: Any = extending.intrinsic


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        super().__init__(f"{count} lanes of {dtype}")
        self.dtype, self.count = dtype, count


@extending.register_model(Lanes)
class _Vectors(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        vector = ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH)
        super().__init__(manager, lanes, ir.ArrayType(vector, lanes.count // WIDTH))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, start: Any, count: Any) -> Any:
    lanes = Lanes(array.dtype, count.literal_value)

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, lanes, values), align=1)

    return lanes(array, types.intp, count), code


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    def code(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, lanes, values), align=1)

    return types.void(array, types.intp, lanes), code


@intrinsic
def plus_multiple(_: Any, total: Any, lanes: Any, factor: Any) -> Any:
    """`total + lanes * factor`."""

    def vector(builder: Any, total: Any, values: Any, factor: Any) -> Any:
        product = builder.fmul(values, factor, flags=["contract"])
        return builder.fadd(total, product, flags=["contract"])

    return total(total, lanes, lanes.dtype), _for_each(vector)


@intrinsic
def where_larger(_: Any, rival: Any, best: Any, then: Any, otherwise: Any) -> Any:
    """As in torch's pooling, a rival that is NaN counts as larger."""

    def vector(builder: Any, rival: Any, best: Any, then: Any, otherwise: Any) -> Any:
        larger = builder.fcmp_ordered(">", rival, best)
        is_nan = builder.fcmp_unordered("uno", rival, rival)
        return builder.select(builder.or_(larger, is_nan), then, otherwise)

    return then(rival, best, then, otherwise), _for_each(vector)


@intrinsic
def full_like(_: Any, lanes: Any, number: Any) -> Any:
    return lanes(lanes, lanes.dtype), _for_each(lambda builder, _, number: number)


def _address(context: Any, builder: Any, array: Any, lanes: Lanes, values: Any) -> Any:
    first = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
    return builder.bitcast(first, context.get_value_type(lanes).as_pointer())


def _for_each(operation: Any) -> Any:
    """Code that applies it vector by vector, with a plain number repeated in every lane."""

    def code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        result, index = values[0], ir.IntType(32)

        def part(value: Any, place: int) -> Any:
            if value.type == result.type:
                return builder.extract_value(value, place)
            first = builder.insert_element(result.type.element(None), value, index(0))
            return builder.shuffle_vector(first, first, ir.VectorType(index, WIDTH)(None))

        for place in range(result.type.count):
            vector = operation(builder, *(part(value, place) for value in values))
            result = builder.insert_value(result, vector, place)
        return result

    return code
