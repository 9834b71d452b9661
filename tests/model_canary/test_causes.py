"""The likely causes: each is named where it is at work, and none where it is not."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax

from cudadiag.backend.canary.model.judging import causes
from tests.model_canary.cases import language_model, noisy
from tests.running import DATA, ROOT

_, LOGITS = language_model((6, 40, 300))
FORMS = pytest.mark.parametrize("form", ["logits", "tensors"])


def named(result):
    found = {f["id"]: f for f in result.findings() if f["id"].startswith("cause.")}
    assert all(each["status"] in ("warn", "fail") for each in found.values())
    return found


@pytest.mark.parametrize("temperature", [0.9, 1.02, 1.1, 2])
def test_a_temperature_is_named_even_within_the_limits(compare, temperature):
    result = compare(LOGITS, noisy(LOGITS / temperature) - 7)
    (finding,) = named(result).values()
    assert finding["evidence"]["temperature"] == pytest.approx(temperature, rel=0.002)
    assert finding["status"] == result.json["status"] == ("fail" if temperature == 2 else "warn")
    assert result.json["summary"] == finding["summary"]


@pytest.mark.parametrize("scale", [1.01, 0.125, -1])
def test_a_tensors_scale_is_named(compare, scale):
    sides = ({"a": LOGITS, "b": values} for values in (LOGITS, (LOGITS * scale).astype("f2")))
    evidence = named(compare(*sides, "--as", "tensors"))["cause.scale"]["evidence"]
    assert evidence == {"scale": pytest.approx(scale, rel=1e-3), "tensor": "b"}


@FORMS
@pytest.mark.parametrize("offset", [1, -1])
@pytest.mark.parametrize("rows", [np.s_[:], np.s_[4:5]], ids=["all rows", "one row"])
def test_an_offset_of_one_position(compare, form, offset, rows):
    candidate = noisy(LOGITS, 0.3)
    candidate[rows] = np.roll(candidate[rows], offset, 1)
    for pair in ((LOGITS, candidate), (LOGITS[4], candidate[4])):
        found = named(compare(*pair, "--as", form))
        assert {id: each["evidence"] for id, each in found.items()} == {
            "cause.shift": {"offset": offset}
        }


@FORMS
@pytest.mark.parametrize("baseline", [LOGITS, LOGITS[0]], ids=["texts", "a batch of vectors"])
def test_swapped_rows(compare, form, baseline):
    candidate = noisy(baseline, 0.3)
    candidate[[1, 4]] = candidate[[4, 1]]
    found = named(compare(baseline, candidate, "--as", form))
    moves = [{"candidate": 1, "baseline": 4}, {"candidate": 4, "baseline": 1}]
    assert {id: each["evidence"] for id, each in found.items()} == {"cause.rows": {"rows": moves}}


@FORMS
@pytest.mark.parametrize(
    "candidate",
    [
        noisy(LOGITS, 1),
        language_model(LOGITS.shape, seed=5)[1],
        0 * LOGITS,
        noisy(LOGITS / 100, 0.2),
        LOGITS[:, ::-1],
    ],
    ids=["noise", "unrelated", "zeros", "nearly zeros", "reversed"],
)
def test_other_faults_get_no_cause(compare, form, candidate):
    result = compare(LOGITS, candidate, "--as", form)
    assert (result.code, named(result)) == (1, {})


@FORMS
@pytest.mark.parametrize("folder", [ROOT / "examples" / "gate", DATA / "model_canary" / "gpt2"])
def test_real_changes_get_no_cause(compare, folder, form):
    for name in ("bf16", "damaged"):
        files = (folder / f"{each}.safetensors" for each in ("fp32", name))
        assert not named(compare(*files, "--as", form, "--tensor", "logits"))


@given(st.integers(1, 40), st.integers(1, 30), st.integers(1, 12), st.floats(0.01, 3))
@settings(max_examples=300)
def test_noise_is_never_taken_for_a_move(rows, positions, values, deviation):
    random = np.random.RandomState(rows * 1000 + positions * 20 + values)
    baseline = random.normal(size=(rows, positions, values))
    sketch = np.stack([baseline, baseline + random.normal(0, deviation, baseline.shape)])
    assert not [*causes.misplaced(sketch, "")]


@pytest.mark.parametrize("seed", range(8))
def test_unrelated_sorted_lists_are_not_taken_for_swapped_rows(compare, seed):
    logits = np.random.RandomState(seed).normal(0, 3, (2, 512, 500))
    result = compare(*-np.sort(-log_softmax(logits, -1))[..., :20], "--as", "logprobs")
    assert (result.code, named(result)) == (1, {})


def test_chosen_tokens_alone_show_a_scale_and_no_temperature(compare):
    """A lower temperature raises the best token's log-probability, and so makes it smaller."""
    logits = noisy(LOGITS, 1)
    sides = (log_softmax(each, -1).max(-1) for each in (logits, logits / 0.9))
    finding = named(compare(*sides, "--as", "logprobs"))["cause.scale"]
    assert ([*finding["evidence"]], "temperature" in finding["summary"]) == (["scale"], False)
