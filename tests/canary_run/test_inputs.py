"""The host's inputs and answers, held to exact arithmetic and to other implementations."""

from fractions import Fraction
from random import Random

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudadiag.backend.gpu.tasks.canary.ballots import median
from cudadiag.backend.gpu.tasks.canary.known_answers import sfu
from cudadiag.backend.gpu.tasks.canary.known_answers.floats import A_ROWS, B_ROWS
from cudadiag.backend.gpu.tasks.canary.known_answers.units import FORMATS, UNITS

TYPES = {
    "fp32": np.float32,
    "fp64": np.float64,
    "tf32": np.float32,
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
SEEDS = range(3)


def decoded(name, words):
    return words.view(TYPES[name]).astype(np.float64)


def toggling(words):
    return int(np.bitwise_or.reduce(words, axis=None) & ~np.bitwise_and.reduce(words, axis=None))


def format_bits(name):
    floats = FORMATS[name]
    width = 1 + floats.exponent_bits + floats.mantissa_bits
    return (1 << width) - 1 << 8 * floats.storage_bytes - width


def sampled(random, cases):
    return [
        (case, random.randrange(A_ROWS), random.randrange(B_ROWS))
        for case in range(cases)
        for _ in range(12)
    ]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", FORMATS)
def test_no_order_of_adding_can_round_a_known_answer(name, seed):
    random = Random(seed)
    words, answers = UNITS[name].exact_cases(random)
    values = decoded(name, words)
    sums = answers.view(f"f{answers.itemsize}")
    for case, row, column in sampled(random, len(words)):
        pairs = zip(values[case, row], values[case, A_ROWS + column], strict=True)
        terms = [Fraction(a) * Fraction(b) for a, b in pairs if b]
        assert Fraction(float(sums[case, row, column])) == sum(terms)
        quantum = min(Fraction(t.numerator & -t.numerator, t.denominator) for t in terms)
        assert sum(map(abs, terms)) / quantum < 2 ** FORMATS[name].exact_bits
        assert quantum >= np.finfo(sums.dtype).smallest_normal


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", FORMATS)
def test_known_answers_drive_every_bit_of_both_operands_and_of_the_sum(name, seed):
    words, answers = UNITS[name].exact_cases(Random(seed))
    a, b = words[:, :A_ROWS], words[:, A_ROWS:]
    assert toggling(a) == toggling(b[b != 0]) == format_bits(name)
    assert b.any(axis=1).all(), "every position along the depth is multiplied"
    idle_bits = 0 if name == "fp64" else 24 - FORMATS[name].exact_bits
    assert toggling(answers) | (1 << idle_bits) - 1 == (1 << 8 * answers.itemsize) - 1


@pytest.mark.parametrize("name", ["tf32", "fp16", "bf16", "e4m3", "e5m2"])
def test_a_bit_that_sticks_in_one_accumulator_shows_under_any_seed(name):
    lane, number = np.arange(32), np.arange(64)[:, None]  # as `accumulator_place` in tensor.cuh
    rows, columns = lane // 4 + number // 2 % 2 * 8, number // 4 * 8 + lane % 4 * 2 + number % 2
    idle = (1 << 24 - FORMATS[name].exact_bits) - 1
    for seed in range(20):
        answers = UNITS[name].exact_cases(Random(seed))[1][:, rows, columns]
        assert {toggling(each) | idle for each in answers.swapaxes(0, 1)} == {2**32 - 1}


def test_integer_answers_match_plain_python():
    random = Random(1)
    words, answers = UNITS["int32"].exact_cases(random)
    for case, row, column in sampled(random, len(words)):
        total = 0
        for a, b in zip(
            words[case, row].tolist(), words[case, A_ROWS + column].tolist(), strict=True
        ):
            rotated = (a << b % 32 | a >> 32 - b % 32) % 2**32
            total += a * b + (a * b >> 32 ^ rotated)
        assert answers[case, row, column] == total % 2**32
    words, answers = UNITS["int8"].exact_cases(random)
    signed = words.view(np.int8).astype(np.int64)
    products = signed[:, :A_ROWS] @ signed[:, A_ROWS:].transpose(0, 2, 1)
    assert (answers.view(np.int32) == products).all()


@pytest.mark.parametrize("name", [name for name, unit in UNITS.items() if unit.exact_cases])
def test_a_seed_gives_the_same_inputs_and_another_seed_others(name):
    first, again, other = (UNITS[name].exact_cases(Random(seed))[0] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other)[first != 0].mean() > 0.8


def rounded_special_functions(inputs):
    arguments = inputs[:, A_ROWS : A_ROWS + 32].view(np.float32).astype(np.float64)
    functions = [
        np.reciprocal,
        lambda x: x**-0.5,
        np.sqrt,
        np.exp2,
        np.log2,
        np.sin,
        np.cos,
        np.tanh,
    ]
    columns = [each(arguments[..., 8 * i : 8 * i + 8]) for i, each in enumerate(functions)]
    return np.concatenate(columns, axis=-1).astype(np.float32).view(np.uint32)


@pytest.mark.parametrize("index", range(len(sfu.FUNCTIONS)))
@pytest.mark.parametrize("damage", [lambda bits: bits ^ 1 << 22, lambda bits: 0x7FC00000])
def test_a_special_function_outside_its_bound_is_named(index, damage):
    inputs = sfu.random_cases(Random(index), 2)
    outputs = rounded_special_functions(inputs)
    assert sfu.out_of_tolerance(inputs, outputs) == []
    right = int(outputs[1, 5, 8 * index])
    outputs[1, 5, 8 * index] = damage(right)
    given_bits = inputs[1, A_ROWS + 5, 8 * index]
    assert sfu.out_of_tolerance(inputs, outputs) == [
        (sfu.FUNCTIONS[index].name, given_bits, right, damage(right))
    ]


@given(st.integers(3, 132), st.randoms(use_true_random=False))
def test_the_vote_names_exactly_the_dissenters(voters, random):
    truth = np.array([random.getrandbits(32) for _ in range(6)], np.uint32)
    ballots = np.tile(truth, (voters, 1))
    wrong = set()
    for word in range(len(truth)):
        for voter in random.sample(range(voters), random.randint(0, min(5, (voters - 1) // 2))):
            ballots[voter, word] ^= 1 << random.randrange(32)
            wrong.add((voter, word))
    winners = median(ballots)
    dissents = np.argwhere(ballots != winners)
    assert (winners == truth).all()
    assert set(map(tuple, dissents.tolist())) == wrong
