// Draws operands on the card. Each is a pure function of the pass's keys and a counter, so every
// SM draws the same, and any round can be run again by itself.
#pragma once
#include "types.cuh"

constexpr u32 POOLS = 3, POOL_WORDS = 16;

struct Keys {
  u32 multipliers[POOLS][POOL_WORDS];
  u32 salts[4];
};

// Three independent pools of random words, at one multiply-add a word.
struct Draw {
  const Keys& keys;
  u32 hashes[POOLS];

  __device__ static u32 scramble(u32 x, u32 multiplier) {
    const u64 product = u64{x} * multiplier;
    return u32(product) ^ u32(product >> 32);
  }

  __device__ Draw(const Keys& keys, u32 counter) : keys(keys) {
    const u32 first = scramble(counter ^ keys.salts[0], 0x9e3779b1);
    hashes[0] = scramble(first ^ keys.salts[1], 0x85ebca6b);
    hashes[1] = scramble(hashes[0] ^ keys.salts[2], 0xc2b2ae35);
    hashes[2] = scramble(hashes[1] ^ keys.salts[3], 0x27d4eb2f);
  }

  __device__ __forceinline__ u32 word(u32 pool, u32 index) const {
    return hashes[pool] * keys.multipliers[pool][index % POOL_WORDS] + (hashes[pool] >> 15);
  }
};

// An operand is random in the bits of `mask`, and has `base` in the others.
struct Shape {
  u32 mask, base;

  __device__ __forceinline__ u32 of(u32 random) const { return (random & mask) | base; }
};

// The shapes of one format's operands for a while. `c` is about as large as `a` times `b`, so that
// neither term of a sum is rounded away. `mid` is of a size that rounds to an integer.
struct Shapes {
  Shape a, b, c, mid;
};

__device__ inline u32 below(u32 random, u32 limit) { return __umulhi(random, limit); }

// A format of WIDTH bits, repeated to fill a word. FP64 is described by its upper word.
// With WIDE_SUM, products are added in a format that none can overflow.
template <u32 EXPONENT_BITS, u32 WIDTH, bool WIDE_SUM = false>
struct Float {
  static constexpr u32 MANTISSA_BITS = WIDTH - 1 - EXPONENT_BITS;
  static constexpr u32 MANTISSA = (1u << MANTISSA_BITS) - 1, SIGN = 1u << (WIDTH - 1);
  static constexpr i32 TOP = (1 << EXPONENT_BITS) - 1, BIAS = TOP / 2;
  static constexpr i32 HEADROOM = EXPONENT_BITS >= 8 ? 14 : 6;
  static constexpr u32 REPEAT = ~0u / (~0u >> (32 - WIDTH));

  __device__ static Shape shape(u32 field, u32 random_field_bits, u32 mantissa) {
    return {(SIGN | random_field_bits << MANTISSA_BITS | mantissa) * REPEAT,
            ((field & ~random_field_bits) << MANTISSA_BITS) * REPEAT};
  }

  // Finite numbers of any sign and mantissa, in up to four binades around an exponent field.
  __device__ static Shape around(i32 field) {
    field = min(max(field, 0), TOP - 1);
    return shape(field, (field | 3) != TOP ? 3 : (field | 1) != TOP ? 1 : 0, MANTISSA);
  }

  // Any bits at all; zeros and subnormals; infinities and NaN; or short numbers that tie and cancel.
  __device__ static Shape special(u32 random) {
    const u32 kind = random >> 30, top_bit = 1u << (MANTISSA_BITS - 1);
    if (kind == 0) return {~0u, 0};
    if (kind == 3) return shape(BIAS, 1, top_bit | top_bit >> 1);
    const u32 mantissa = random >> 29 & 1 ? MANTISSA : random >> 28 & 1 ? top_bit : 0;
    Shape chosen = shape(kind == 1 ? 0 : TOP, 1, mantissa);
    // Infinities of both signs would only ever add up to NaN.
    if (random >> 27 & 1) chosen.mask &= ~(SIGN * REPEAT);
    return chosen;
  }

  // Operands that share `scale` fit each other. `own` moves them a little, each by itself.
  __device__ static Shapes shapes(const Draw& scale, const Draw& own, bool ordinary) {
    if (!ordinary) {
      return {special(own.word(0, 0)), special(own.word(1, 0)), special(own.word(2, 0)),
              special(own.word(0, 1))};
    }
    // Where any two fit, each has a scale of its own: at one scale, FP8's few results repeat.
    const Draw& sizes = WIDE_SUM ? own : scale;
    const i32 a = below(sizes.word(0, 0), TOP);
    const i32 lowest = WIDE_SUM ? 0 : max(0, BIAS - a);
    const i32 highest = WIDE_SUM ? TOP - 1 : min(TOP - 1, TOP - 1 - HEADROOM + BIAS - a);
    const i32 b = lowest + below(sizes.word(1, 0), highest - lowest + 1);
    const i32 skew = i32(below(own.word(2, 0), HEADROOM + 1)) - HEADROOM / 2;
    const i32 size = i32(below(own.word(0, 1), EXPONENT_BITS >= 8 ? 40 : 16)) - 8;
    return {around(a), around(b), around(a + b - BIAS + skew), around(BIAS + size)};
  }
};

struct Integer {
  // Random in the lowest and the highest bit alone: 0, 1, -1 and the two ends of the range.
  __device__ static Shape special(u32 random) {
    return {0x80000001, random >> 31 ? 0x7ffffffeu : 0};
  }

  __device__ static Shapes shapes(const Draw&, const Draw& own, bool ordinary) {
    const Shape any{~0u, 0}, narrow{~0u >> (own.word(0, 1) >> 27), 0};
    if (ordinary) return {any, any, any, narrow};
    return {special(own.word(0, 0)), own.word(1, 1) >> 31 ? special(own.word(1, 0)) : any,
            special(own.word(2, 0)), special(own.word(0, 1))};
  }
};

// An operand of 64 bits. Its lower word is random if the upper one is so to its last bit.
__device__ __forceinline__ u64 widened(Shape shape, u32 upper, u32 lower) {
  return u64{shape.of(upper)} << 32 | (shape.mask & 2 ? lower : 0);
}
