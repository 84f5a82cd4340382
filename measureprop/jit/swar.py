"""SIMD within a register: 8-byte access to byte arrays, which need `PAD_BYTES` of padding at the end."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

PAD_BYTES = 8


def _emit_word_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())


@intrinsic
def _load_word(typing_context: Any, data: Any, offset: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_word_pointer(context, builder, signature, arguments), align=1)

    return types.uint64(data, types.int64), emit_code


@intrinsic
def _store_word(typing_context: Any, data: Any, offset: Any, word: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_word_pointer(context, builder, signature, arguments), align=1)

    return types.void(data, types.int64, types.uint64), emit_code


@intrinsic
def _find_nonzero_byte(typing_context: Any, word: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.lshr(builder.cttz(arguments[0], ir.IntType(1)(0)), ir.IntType(64)(3))

    return types.int64(types.uint64), emit_code


load_word: Any = _load_word
"""``load_word(data, offset)`` loads ``data[offset : offset + 8]`` as a little-endian uint64."""
store_word: Any = _store_word
"""``store_word(data, offset, word)`` is the inverse."""
find_nonzero_byte: Any = _find_nonzero_byte
"""``find_nonzero_byte(word)`` returns the index of the first nonzero byte, or 8 if there is none."""
