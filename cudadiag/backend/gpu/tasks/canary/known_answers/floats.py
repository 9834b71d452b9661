"""Floating-point operands whose sums are exact, with those sums.

A case is 16 rows of A and 128 rows of B, each 256 bytes deep. Its answer is A times B transposed.
"""

import math
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

A_ROWS, B_ROWS, ROW_BYTES = 16, 128, 256
ROWS = A_ROWS + B_ROWS
Words = NDArray[Any]


def random_words(random: Random, shape: tuple[int, ...], size_bytes: int) -> Words:
    """Python's generator gives the same bytes in every version, so a seed replays anywhere."""
    content = random.randbytes(math.prod(shape) * size_bytes)
    return np.frombuffer(content, f"<u{size_bytes}").reshape(shape)


def _below(random: Random, limit: int, shape: tuple[int, ...]) -> Words:
    return (random_words(random, shape, 2) % limit).astype(np.int16)


class Split(NamedTuple):
    """How one exact case spends its sum's bits. `skew` scales up the first half of A."""

    a_bits: int
    b_bits: int
    terms: int
    skew: int = 0


class Floats(NamedTuple):
    """An operand format. `exact_bits` is how wide a sum its unit adds without rounding."""

    storage_bytes: int
    exponent_bits: int
    mantissa_bits: int
    exact_bits: int

    @property
    def _bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    def _exponent_range(self) -> tuple[int, int]:
        """Fields that are finite, and whose products are normal numbers in the accumulator."""
        reach = 400 if self.storage_bytes == 8 else 45
        return max(1, self._bias - reach), min(2 * self._bias, self._bias + reach)

    def _splits(self) -> list[Split]:
        """Fewer significant bits leave room for more terms, or for a wider gap between two."""
        whole, depth = self.mantissa_bits + 1, ROW_BYTES // self.storage_bytes
        beside_whole = min(whole, max(1, self.exact_bits - whole))
        half, third = (min(whole, self.exact_bits // parts) for parts in (2, 3))
        dense = min(whole, (self.exact_bits - depth.bit_length() + 1) // 2)
        uneven = [(whole, beside_whole), (beside_whole, whole), (whole, 1), (1, whole)]
        splits = []
        for a_bits, b_bits in [*uneven, (half, half), (dense, dense)]:
            # A power of two does not widen the other factor.
            product_bits = a_bits + b_bits - (min(a_bits, b_bits) == 1)
            splits.append(Split(a_bits, b_bits, min(depth, 1 << self.exact_bits - product_bits)))
        # A large term and a small one fill the sum to its last bit, through the aligner.
        return [*splits, Split(third, third, 2, skew=self.exact_bits - 2 * third)]

    def _compose(self, random: Random, exponents: Words, mantissa_bits: int) -> Words:
        """Numbers with these exponent fields, any sign, and that many random mantissa bits."""
        shift = 8 * self.storage_bytes - 1 - self.exponent_bits
        drawn = 1 << shift + self.exponent_bits | (1 << mantissa_bits) - 1 << shift - mantissa_bits
        words = random_words(random, exponents.shape, self.storage_bytes) & drawn
        words |= exponents.astype(words.dtype) << shift
        return words

    def exact_cases(self, random: Random) -> tuple[Words, Words]:
        """Operands whose sums no unit may round, whatever its order, and those sums.

        Term k of A is scaled up by as much as term k of B is scaled down, so all the products
        in one sum share an exponent. B is thinned until the sum fits in `exact_bits`.
        """
        words = np.stack([self._exact_case(random, split) for split in self._splits()])
        values = self.values(words)
        # Adding zero turns -0 into the +0 that an accumulator starts from.
        sums = values[:, :A_ROWS] @ values[:, A_ROWS:].transpose(0, 2, 1) + 0.0
        return words, sums.view(f"<u{sums.itemsize}")

    def _exact_case(self, random: Random, split: Split) -> Words:
        terms = np.arange(ROW_BYTES // self.storage_bytes)
        lowest, highest = self._exponent_range()
        spread = (highest - lowest) // 2
        rows = lowest + _below(random, highest - lowest - spread + 1, (ROWS, 1))
        shifts = _below(random, spread - split.skew + 1, terms.shape)
        skews = split.skew * (terms < len(terms) // 2)
        a = self._compose(random, rows[:A_ROWS] + (shifts + skews), split.a_bits - 1)
        b = self._compose(random, rows[A_ROWS:] + (spread - shifts), split.b_bits - 1)
        if split.skew:
            # With odd factors of at least 1.5, every sum carries and so reaches its last bit.
            first = 1 << 8 * self.storage_bytes - 2 - self.exponent_bits
            a, b = a | first | first >> split.a_bits - 2, b | first | first >> split.b_bits - 2
        gap = len(terms) // split.terms
        offsets = np.arange(B_ROWS)[:, None] + random.randrange(gap)
        return np.concatenate([a, b * (terms % gap == offsets % gap)])

    def values(self, words: Words) -> Words:
        """Normal numbers and +0, as float64 for an FP64 operand and float32 for the rest."""
        if self.storage_bytes >= 4:
            return words.view(f"<f{self.storage_bytes}")
        sign_shift = 8 * self.storage_bytes - 1
        wide = words.astype(np.uint32)
        moved = wide >> sign_shift << 31 | (wide & (1 << sign_shift) - 1) << 23 - self.mantissa_bits
        values: Words = moved.view(np.float32) * np.float32(2.0 ** (127 - self._bias))
        return values
