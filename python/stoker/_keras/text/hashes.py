"""The hashes that TensorFlow gives integers, in the engine's arithmetic on uint64.

TensorFlow hashes an integer's decimal digits, with FarmHash's Fingerprint64 or, given a salt, SipHash-2-4.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker._core import Array, ops

_POWERS_OF_TEN = 10 ** np.arange(19, dtype=np.uint64)
_FARM = (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F)
_SIP = (0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573)
_CROSS_KEY, _CROSS_FACTOR = 0xDECAFCAFFE, 0xC6A4A7935BD1E995


def _word(x: Any) -> Array:
    return Array(np.uint64(x % 2**64) if isinstance(x, int) else x, "uint64")


def _rotated(x: Array, right: int) -> Array:
    return (x >> right) | (x << (64 - right))


def _mixed(x: Array) -> Array:
    return x ^ (x >> 47)


class _Decimal:
    """Integers as they are written, in up to 20 bytes."""

    def __init__(self, x: Array) -> None:
        x = x.astype("int64")[..., None]
        self._is_negative = x < 0
        self._magnitude = ops.where(self._is_negative, ~x.astype("uint64") + 1, x.astype("uint64"))
        digits = 1 + ops.sum(self._magnitude >= _word(_POWERS_OF_TEN[1:]), -1, True)
        self.length = (digits + self._is_negative)[..., 0].astype("int32")

    def read(self, start: Any, count: int) -> Array:
        """So many bytes as a little-endian number, with zeros beyond the ends."""
        places = Array(start)[..., None] + ops.arange(count)
        exponents = self.length[..., None] - 1 - places
        digits = self._magnitude // ops.take(_word(_POWERS_OF_TEN), ops.clip(exponents, 0, 18)) % 10
        letters = ops.where(self._is_negative & (places == 0), ord("-"), digits + ord("0"))
        letters = ops.where((places >= 0) & (exponents >= 0), letters, 0)
        return ops.sum(letters << _word(8 * np.arange(count)), -1)


def _farm_hash(text: _Decimal) -> Array:
    k0, k1, k2 = map(_word, _FARM)
    n, size = text.length, _word(text.length)
    factor = k2 + 2 * size
    first, second, last, last_but_one = (text.read(start, 8) for start in (0, 8, n - 8, n - 16))
    # One formula for up to 3 bytes, and for each longer class of lengths a pair of words to fold.
    ends = (first & 255) + (text.read(n // 2, 1) << 8), size + (last >> 56 << 2)
    up_to_3 = _mixed(ends[0] * k2 ^ ends[1] * k0) * k2
    up_to_7 = size + ((first & _word(2**32 - 1)) << 3), last >> 32
    up_to_16 = _rotated(last, 37) * factor + first + k2, (_rotated(first + k2, 25) + last) * factor
    head, tail = first * k1, last * factor
    longer = (
        _rotated(head + second, 43) + _rotated(tail, 30) + last_but_one * k2,
        head + _rotated(second + k2, 18) + tail,
    )
    u, v = (ops.where(n < 8, up_to_7[i], ops.where(n <= 16, up_to_16[i], longer[i])) for i in (0, 1))
    return ops.where(n < 4, up_to_3, _mixed((v ^ _mixed((u ^ v) * factor)) * factor) * factor)


def _sip_rounds(state: Sequence[Array], count: int) -> list[Array]:
    a, b, c, d = state
    for left_b, left_d in [(13, 16), (17, 21)] * count:
        a, c = a + b, c + d
        b, d = _rotated(b, 64 - left_b) ^ a, _rotated(d, 64 - left_d) ^ c
        a, c = c, _rotated(a, 32)
    return [a, b, c, d]


def _sip_hash(text: _Decimal, key: Sequence[int]) -> Array:
    state = [_word(start ^ int(half)) for start, half in zip(_SIP, [*key, *key], strict=True)]
    last = text.length // 8
    for block in range(3):
        word = text.read(8 * block, 8) | ops.where(last == block, _word(text.length) << 56, 0)
        a, *rest = _sip_rounds([*state[:3], state[3] ^ word], 2)
        state = [ops.where(block <= last, *pair) for pair in zip([a ^ word, *rest], state, strict=True)]
    a, b, c, d = _sip_rounds([state[0], state[1], state[2] ^ 255, state[3]], 4)
    return a ^ b ^ c ^ d


def hashed(x: Array, bins: int, salt: Sequence[int] | None) -> Array:
    hashes = _farm_hash(_Decimal(x)) if salt is None else _sip_hash(_Decimal(x), salt)
    return (hashes % _word(int(bins))).astype("int64")


def crossed(features: Sequence[Array], bins: int) -> Array:
    """As tf.sparse.cross_hashed, where a string stands as its fingerprint."""
    total, factor = _word(_CROSS_KEY), _word(_CROSS_FACTOR)
    for feature in features:
        total = (total ^ factor ^ _mixed(_word(feature.astype("int64")) * factor) * factor) * factor
        total = _mixed(_mixed(total) * factor)
    return (total % _word(int(bins))).astype("int64")
