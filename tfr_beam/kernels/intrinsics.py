"""The few machine operations that Numba does not offer.

The loads and stores here check no bounds, unless NUMBA_BOUNDSCHECK=1 is set, as the fuzzer does. The CPU
is little-endian.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from tfr_beam.kernels.buffers import Bytes, Ints
from tfr_beam.kernels.compiling import inline

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def signed(word: int) -> int:
    """The int64 that has the bits of `word`."""
    return word - (1 << 64) if word >> 63 else word


def _operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic from `emit(context, builder, *arguments)`; arrays arrive as structures."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = [
                context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(context, builder, *arguments)

        def sign(*kinds: Any) -> Any:
            return result(*(k if isinstance(k, types.Array) else types.int64 for k in kinds)), generate

        by_arity = {
            1: lambda _, a: sign(a),
            2: lambda _, a, b: sign(a, b),
            3: lambda _, a, b, c: sign(a, b, c),
            4: lambda _, a, b, c, d: sign(a, b, c, d),
            5: lambda _, a, b, c, d, e: sign(a, b, c, d, e),
        }
        return intrinsic(by_arity[emit.__code__.co_argcount - 2])

    return define


def _address(context: Any, builder: Any, array: Any, at: Any, size: Any) -> Any:
    if numba.config.BOUNDSCHECK:
        inside = builder.and_(
            builder.icmp_signed(">=", builder.or_(at, size), I64(0)),
            builder.icmp_signed("<=", builder.add(at, size), array.nitems),
        )
        with builder.if_then(builder.not_(inside), likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("access outside a buffer",))
    return builder.gep(array.data, [at])


def _load(bits: int) -> Any:
    def emit(context: Any, builder: Any, array: Any, at: Any) -> Any:
        address = _address(context, builder, array, at, I64(bits // 8))
        value = builder.load(builder.bitcast(address, ir.IntType(bits).as_pointer()), align=1)
        return builder.zext(value, I64)

    return _operation(types.int64)(emit)


def _store(bits: int) -> Any:
    def emit(context: Any, builder: Any, array: Any, at: Any, value: Any) -> Any:
        address = _address(context, builder, array, at, I64(bits // 8))
        kind = ir.IntType(bits)
        builder.store(builder.trunc(value, kind), builder.bitcast(address, kind.as_pointer()), align=1)
        return context.get_dummy_value()

    return _operation(types.none)(emit)


# load(buffer, at) gives unsigned bits; store(buffer, at, value) keeps the low ones.
load8, load16, load32, load64 = map(_load, (8, 16, 32, 64))
store8, store16, store32, store64 = map(_store, (8, 16, 32, 64))


@_operation(types.none)
def copy(context: Any, builder: Any, target: Any, to: Any, source: Any, start: Any, size: Any) -> Any:
    """Copy `size` bytes between buffers that do not overlap."""
    addresses = [_address(context, builder, *side, size) for side in ((target, to), (source, start))]
    cgutils.raw_memcpy(builder, *addresses, size, 1)
    return context.get_dummy_value()


@_operation(types.int64)
def pread(context: Any, builder: Any, descriptor: Any, start: Any, target: Any, to: Any, size: Any) -> Any:
    """Read `size` bytes from `start` of an open file, by the system's call. Returns how many came, or -1."""
    address = _address(context, builder, target, to, size)
    kind = ir.FunctionType(I64, [I32, address.type, I64, I64])
    function = cgutils.get_or_insert_function(builder.module, kind, "pread")
    return builder.call(function, [builder.trunc(descriptor, I32), address, size, start])


@_operation(types.none)
def base64_of_24(context: Any, builder: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """Write the 32 base64 characters of 24 bytes, with whatever vector instructions the CPU has."""
    given, words, letters = ir.VectorType(I8, 24), ir.VectorType(I32, 8), ir.VectorType(I8, 32)
    address = builder.bitcast(_address(context, builder, source, start, I64(24)), given.as_pointer())
    order = ir.VectorType(I32, 32)([3 * i + j for i in range(8) for j in (2, 1, 0, 0)])
    data = builder.load(address, align=1)
    triples, sixes = builder.bitcast(builder.shuffle_vector(data, data, order), words), words(None)
    for i in range(4):
        six = builder.and_(builder.lshr(triples, words([18 - 6 * i] * 8)), words([63] * 8))
        sixes = builder.or_(sixes, builder.shl(six, words([8 * i] * 8)))
    sixes, shift = builder.bitcast(sixes, letters), letters([ord("A")] * 32)
    for first, letter in ((26, "a"), (52, "0"), (62, "+"), (63, "/")):
        reached = builder.icmp_signed(">=", sixes, letters([first] * 32))
        shift = builder.select(reached, letters([ord(letter) - first] * 32), shift)
    address = builder.bitcast(_address(context, builder, target, to, I64(32)), letters.as_pointer())
    builder.store(builder.add(sixes, shift), address, align=1)
    return context.get_dummy_value()


@_operation(types.none)
def prefetch(context: Any, builder: Any, data: Any, at: Any) -> Any:
    """Hint that an item of an array will be read soon. It never faults."""
    kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(
        hint, [builder.bitcast(builder.gep(data.data, [at]), I8.as_pointer()), I32(0), I32(3), I32(1)]
    )
    return context.get_dummy_value()


@_operation(types.int64)
def shift_right(context: Any, builder: Any, word: Any, bits: Any) -> Any:
    """Shift in zeros, where `>>` would shift in the sign."""
    return builder.lshr(word, bits)


@_operation(types.int64)
def wrapping_add(context: Any, builder: Any, a: Any, b: Any) -> Any:
    """Add modulo 2**64. The compiler may assume that `+` does not overflow."""
    return builder.add(a, b)


@_operation(types.int64)
def high_product(context: Any, builder: Any, a: Any, b: Any) -> Any:
    """The upper 64 bits of an unsigned product."""
    wide = ir.IntType(128)
    return builder.trunc(
        builder.lshr(builder.mul(builder.zext(a, wide), builder.zext(b, wide)), wide(64)), I64
    )


@_operation(types.int64)
def choose(context: Any, builder: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no` without a branch, for a condition that no CPU could predict."""
    chosen = builder.select(builder.icmp_signed("!=", condition, I64(0)), yes, no)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@_operation(types.int64)
def trailing_zeros(context: Any, builder: Any, word: Any) -> Any:
    return builder.cttz(word, cgutils.false_bit)


@_operation(types.int64)
def leading_zeros(context: Any, builder: Any, word: Any) -> Any:
    return builder.ctlz(word, cgutils.false_bit)


@_operation(types.int64)
def count_ones(context: Any, builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@_operation(types.int64)
def swap_bytes(context: Any, builder: Any, word: Any) -> Any:
    return builder.bswap(word)


CASTAGNOLI = 0x82F63B78


def _crc_table() -> NDArray[np.uint32]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * np.uint32(CASTAGNOLI)
    return table


def crc_after_zeros(crcs: Ints, count: int) -> Ints:
    """What these CRC32Cs become when `count` zero bytes are fed to them."""
    table = _crc_table()
    for _ in range(count):
        crcs = table[crcs & 0xFF] ^ crcs >> 8
    return crcs


def crc_instruction(triple: str, features: str, bits: int) -> tuple[str, tuple[Any, Any]] | None:
    """LLVM's name for the CPU's CRC32C instruction, and its arguments' types, or None if there is none."""
    if triple.startswith("x86_64") and "+sse4.2" in features.split(","):
        return ("x86.sse42.crc32.64.64", (I64, I64)) if bits == 64 else ("x86.sse42.crc32.32.8", (I32, I8))
    # All Apple silicon has it, but LLVM may list no features there.
    is_apple = triple.startswith(("arm64-apple", "aarch64-apple"))
    if is_apple or (triple.startswith(("aarch64", "arm64")) and "+crc" in features.split(",")):
        return ("aarch64.crc32cx", (I32, I64)) if bits == 64 else ("aarch64.crc32cb", (I32, I32))
    return None


def _crc_step(bits: int) -> Any:
    """step(crc, value): feed the low `bits` of `value` to a CRC32C, by one instruction if the CPU has it."""

    def emit(context: Any, builder: Any, crc: Any, value: Any) -> Any:
        triple, _, features = context.codegen().magic_tuple()
        if (instruction := crc_instruction(triple, features, bits)) is None:
            entries = ir.Constant(ir.ArrayType(I64, 256), _crc_table().tolist())
            table = context.insert_unique_const(builder.module, "crc32c_table", entries)
            for shift in range(0, bits, 8):
                row = builder.and_(builder.xor(crc, builder.lshr(value, I64(shift))), I64(0xFF))
                crc = builder.xor(builder.load(builder.gep(table, [I64(0), row])), builder.lshr(crc, I64(8)))
            return crc
        name, kinds = instruction
        step = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kinds[0], kinds), f"llvm.{name}"
        )
        return builder.zext(
            builder.call(step, [builder.trunc(crc, kinds[0]), builder.trunc(value, kinds[1])]), I64
        )

    return _operation(types.int64)(emit)


crc_byte, crc_word = _crc_step(8), _crc_step(64)

UINT32 = 0xFFFFFFFF
EACH_BYTE = 0x0101010101010101
HIGH_BITS = signed(0x8080808080808080)
LOW_BITS = 0x7F7F7F7F7F7F7F7F
_BYTE_MASKS = np.array([signed(256**count - 1) for count in range(9)])
_PAIR_MASKS = np.array([(_BYTE_MASKS[min(count, 8)], _BYTE_MASKS[max(count - 8, 0)]) for count in range(17)])


def _load_up_to_the_end(context: Any, builder: Any, data: Any, at: Any, kind: Any, size: int) -> Any:
    """A value of `size` bytes, with zeros for those past the end of the buffer, which are never touched."""
    left, value = builder.sub(data.nitems, at), cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_signed(">=", left, I64(size)), likely=True) as (whole, partial):
        with whole:
            address = builder.bitcast(_address(context, builder, data, at, I64(size)), kind.as_pointer())
            builder.store(builder.load(address, align=1), value)
        with partial:
            tail = cgutils.alloca_once_value(builder, kind(None))
            with builder.if_then(builder.icmp_signed(">", left, I64(0))):
                cgutils.raw_memcpy(builder, tail, _address(context, builder, data, at, left), left, 1)
            builder.store(builder.load(tail), value)
    return builder.load(value)


@_operation(types.int64)
def peek(context: Any, builder: Any, data: Any, at: Any) -> Any:
    """Eight bytes from `at`, with zeros for those past the end of the buffer."""
    return _load_up_to_the_end(context, builder, data, at, I64, 8)


@_operation(types.int64)
def top_bits_of_64(context: Any, builder: Any, data: Any, at: Any) -> Any:
    """Bit `i` is the top bit of byte `at + i`, or zero if that is past the end of the buffer."""
    kind = ir.VectorType(I8, 64)
    chunk = _load_up_to_the_end(context, builder, data, at, kind, 64)
    return builder.bitcast(builder.icmp_signed("<", chunk, kind(None)), I64)


@inline
def low_bytes(word: int, count: int) -> int:
    """The first `count` bytes of a word: none for a count below 1, all for one above 7."""
    return int(word & _BYTE_MASKS[np.uint64(min(max(count, 0), 8))])


@inline
def peek16(data: Bytes, at: int, count: int) -> tuple[int, int]:
    """Up to 16 of the `count` bytes from `at`, as two words padded with zeros."""
    if at + 16 > len(data):
        return low_bytes(peek(data, at), count), low_bytes(peek(data, at + 8), count - 8)
    row = np.uint64(min(count, 16))
    return load64(data, at) & _PAIR_MASKS[row, 0], load64(data, at + 8) & _PAIR_MASKS[row, 1]


@inline
def copy16(target: Bytes, to: int, source: Bytes, start: int) -> None:
    """As `copy`, but the compiler cannot merge it with one of unknown size into a call."""
    low, high = load64(source, start), load64(source, start + 8)
    store64(target, to, low)
    store64(target, to + 8, high)


@inline
def append(target: Bytes, to: int, source: Bytes, start: int, size: int) -> int:
    """Copy bytes and return their end in `target`. It may overwrite up to 16 bytes after that end."""
    if size <= 16 and start + 16 <= len(source):
        copy16(target, to, source, start)
    else:
        copy(target, to, source, start, size)
    return to + size
