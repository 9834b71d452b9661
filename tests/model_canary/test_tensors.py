"""`canary compare --as tensors`."""

import functools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudadiag.backend.canary.model.tensors import measure, pairs
from cudadiag.backend.canary.model.tensors.order import in_model_order
from tests.model_canary.cases import failed, left_out, noisy, save, save_all, warned
from tests.running import cli

RANDOM = np.random.RandomState(0)
LAYERS = {f"layer.{i}": RANDOM.normal(size=(2, 32, 96)).astype("f4") for i in range(12)}
PORT = {name: noisy(x, 0.3 if i >= 4 else 0.002) for i, (name, x) in enumerate(LAYERS.items())}
X = LAYERS["layer.0"]


@pytest.fixture(autouse=True)
def same_draws_in_any_order():
    RANDOM.seed(1)


@pytest.fixture
def tensors(compare):
    return lambda *arguments, **options: compare(*arguments, "--as", "tensors", **options)


def expected(baseline, candidate):
    b, c = (np.ravel(side).astype("f8") for side in (baseline, candidate))
    norm = np.linalg.norm
    return pytest.approx([b @ c / norm(b) / norm(c), norm(c - b) / norm(b), abs(c - b).max()], 1e-5)


def figures(result, number=0):
    return [
        result.data["tensors"][number][k] for k in ("cosine", "relative_error", "max_abs_error")
    ]


def test_the_first_layer_to_diverge_is_named_and_drawn(tensors):
    result = tensors(LAYERS, PORT)
    assert [each["name"] for each in result.data["tensors"]] == [*LAYERS]
    assert (result.code, result.data["first_divergence"]) == (1, "layer.4")
    assert figures(result, 10) == expected(LAYERS["layer.10"], PORT["layer.10"])
    lines = tensors(LAYERS, PORT, json=False).out.splitlines()
    assert ["│█" in line for line in lines if line.startswith("layer.")] == [False] * 4 + [True] * 8
    assert max(map(len, lines)) <= 80
    metrics = tensors(LAYERS, PORT, "--format", "prometheus", json=False).out.splitlines()
    assert [float(m.split()[-1]) for m in metrics if "diverging" in m and m[0] != "#"] == [8]
    assert tensors(LAYERS, PORT, "--tensor", "layer.[0-3]").json["status"] == "pass"


TYPES = ["f2", "f4", ">f4", "f8", "i2", "i8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=3),
    st.tuples(st.sampled_from(TYPES), st.sampled_from(TYPES)),
    st.sampled_from("CF"),
)
def test_any_shape_and_types_in_many_pieces(tmp_path_factory, shape, types, order):
    baseline = 9 + 30 * np.random.RandomState(sum(shape)).random_sample(shape)
    sides = baseline, noisy(baseline, 5) + 20
    sides = [side.astype(type, order=order) for side, type in zip(sides, types, strict=True)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "PIECE_ELEMENTS", 256)
        patch.setattr(measure, "PART_ELEMENTS", 4096)
        files = save_all(tmp_path_factory.mktemp("any"), *sides)
        result = cli("canary", "compare", *files, "--as", "tensors", "--json")
    assert figures(result) == expected(*sides)
    largest = abs(sides[1].astype("f8") - sides[0].astype("f8"))
    assert largest[tuple(result.data["tensors"][0]["largest_at"])] == pytest.approx(largest.max())


@pytest.mark.parametrize("scale", [1e-30, 1e25])
def test_values_whose_squares_leave_float32(tensors, scale):
    pair = X * np.float32(scale), noisy(X, 0.1) * np.float32(scale)
    assert figures(tensors(*pair)) == expected(*pair)


@pytest.mark.parametrize(
    ("dtype", "holds", "breaks"),
    [
        ("f8", 1e-7, 1e-5),
        ("f4", 0.002, 0.01),
        ("f2", 0.01, 0.03),
        (ml_dtypes.bfloat16, 0.03, 0.07),
        (ml_dtypes.float8_e4m3fn, 0.08, 0.2),
    ],
)
def test_the_default_limit_follows_the_coarser_type(tensors, dtype, holds, breaks):
    for error, code in ((holds, 0), (breaks, 1)):
        sides = {"x": X.astype("f8")}, {"x": (X + error * np.roll(X, 7).astype("f8")).astype(dtype)}
        assert tensors(*sides).code == tensors(*sides[::-1]).code == code


def test_options_set_the_limits(tensors):
    run = functools.partial(tensors, X, noisy(X, 0.1))
    assert "--expect" in run().findings(status="fail")[0]["remedy"]
    assert [run("--expect", change).code for change in ("16bit", "8bit")] == [1, 0]
    assert [run("--max-relative-error", limit).code for limit in (0.09, 0.11)] == [1, 0]
    assert failed(run("--max-relative-error", 0.11, "--max-row-error", 0.11)) == ["row_error"]
    assert [run("--atol", amount).code for amount in (0.1, 1)] == [1, 0]


def test_the_parts_of_a_layer_may_be_noisier_if_the_layer_itself_holds(tensors):
    def diverges(**errors):
        sides = ({f"h.{k}": noisy(X, on * e) for k, e in errors.items()} for on in (0, 1))
        return tensors(*sides, "--expect", "8bit").data["first_divergence"]

    assert diverges(**{"1": 0.1, "1.mlp": 0.3}) is None
    assert diverges(**{"1": 0.1, "1.mlp": 0.6}) == diverges(**{"2": 0.1, "1.mlp": 0.3}) == "h.1.mlp"


def test_one_wrong_embedding_among_many_fails(tensors):
    baseline = RANDOM.normal(size=(20_000, 32)).astype("f4")
    candidate = baseline.astype("f2")
    candidate[12_345] = 0
    result = tensors(baseline, candidate)
    assert (failed(result), result.data["tensors"][0]["worst_row"]) == (["row_error"], [12_345, 0])


def test_a_huge_row_hides_no_error_in_the_others(tensors):
    baseline = X.copy()
    baseline[:, 0] *= 3000
    result = tensors(baseline, noisy(baseline, 0.1), "--expect", "16bit")
    assert (failed(result), figures(result)[1] < 0.001) == (["mean_row_error"], True)


@pytest.mark.parametrize("low", [-np.inf, -1e9, -1e4, np.finfo("f4").min])
def test_masks_on_both_sides_hide_no_error(tensors, low):
    baseline, candidate = (
        np.where(np.arange(96) > 80, np.float32(low), x) for x in (X, noisy(X, 0.3))
    )
    assert figures(tensors(baseline, candidate)) == expected(X[..., :81], candidate[..., :81])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_fails_with_its_place(tensors, value):
    candidate = X.astype("f2")
    candidate[1, 2, 3] = value
    result = tensors({"x": X}, {"x": candidate}, "--atol", 1)
    assert (failed(result), result.data["first_divergence"]) == (["finite"], "x")
    assert result.json["summary"] == f"{value} at [1, 2, 3] of x in the candidate"


def test_low_values_are_not_all_masks(tensors):
    assert tensors(-2e5 - 100 * X, -3e5 - 100 * X).code == 1


@pytest.mark.parametrize("scale", [1e-200, 1e100, 1e200])
def test_values_at_the_ends_of_float64_never_pass_unseen(tensors, scale):
    assert tensors(X.astype("f8") * scale, X.astype("f8") * scale * 1.3, json=False).code == 1


def test_nan_on_both_sides_is_no_agreement(tensors):
    assert failed(tensors(np.full(9, np.nan), np.full(9, np.nan))) == ["finite"]


def test_a_baseline_of_zeros_holds_nothing_else(tensors):
    assert tensors(0 * X, X).code == tensors(X, 0 * X).code == 1
    assert tensors(0 * X, 0 * X, "--expect", "same").json["status"] == "warn"


def test_token_ids_must_be_equal_whatever_the_limits(tensors):
    ids = np.arange(1000) + (1 << 60)
    changed = ids + (ids == ids[5])
    assert tensors(ids, changed, "--expect", "4bit", "--max-relative-error", 1).code == 1
    codes = np.full(1000, 100, "i1")
    assert [
        tensors(codes, codes + (ids == ids[5]), *o).code
        for o in ([], ["--max-relative-error", 0.01])
    ] == [1, 0]


def test_bitwise(tensors):
    assert tensors(X, X.astype("f8"), "--bitwise").json["status"] == "pass"
    assert tensors(X, np.nextafter(X, 9), "--bitwise").code == 1
    assert failed(tensors(np.array([1, 0.0]), np.array([1, -0.0]), "--bitwise")) == ["bitwise"]
    assert warned(tensors(X, X)) == ["identical"]


def test_what_one_side_lacks_is_a_finding(tensors):
    close = {name: noisy(x, 0.001) for name, x in LAYERS.items()}
    fewer = {name: x for name, x in close.items() if name != "layer.7"}
    result = tensors(LAYERS, fewer)
    assert (failed(result), result.data["only_in_baseline"]) == (["missing"], ["layer.7"])
    result = tensors(fewer, LAYERS)
    assert (warned(result), result.data["only_in_candidate"]) == (["missing"], ["layer.7"])
    result = tensors(
        LAYERS, close | {"layer.2": X.reshape(64, 96), "layer.1": close["layer.1"][None]}
    )
    assert (failed(result), result.data["first_divergence"]) == (["shape"], "layer.2")
    assert "shares no tensor" in tensors(LAYERS, {"a": X, "b": X}).err
    assert tensors(LAYERS, {"a": X}, "--tensor", "layer.0", "--candidate-tensor", "a").code == 0


def test_nothing_to_compare_is_no_pass(tensors, tmp_path):
    assert tensors({"a": X[:0], "b": X[:0]}, {"a": X[:0], "b": X[:0]}).code == 2
    assert tensors(X.astype(np.longdouble), X).code == 3
    for name, x in (("a", X), ("b", noisy(X, 0.001))):
        np.savez(tmp_path / name, x=x, none=X[:0], prompt="text")
    result = tensors(tmp_path / "a.npz", tmp_path / "b.npz")
    assert (result.code, {each["subject"] for each in result.json["not_checked"]}) == (
        0,
        {"none", "prompt"},
    )


def test_complex_numbers_and_scalars(tensors):
    spectrum = np.fft.fft(X).astype("c8")
    assert [
        tensors(spectrum, other).code for other in (spectrum.astype("c16"), spectrum.conj())
    ] == [0, 1]
    assert [tensors(np.array(2.0), np.array(loss, "f4")).code for loss in (2.001, 2.1)] == [0, 1]


def test_padding_is_left_out_by_the_baselines_mask_or_a_named_one(tensors):
    mask = np.arange(32) < [[32], [20]]
    candidate = {"x": noisy(X, 0.001) * mask[..., None], "y": X[0]}
    result = tensors({"x": X, "y": X[0], "attention_mask": mask}, candidate)
    assert (result.json["status"], left_out(result)) == ("pass", ["padding"])
    assert figures(result) == expected(X[mask], candidate["x"][mask])
    assert [tensors({"x": X, "y": X[0]}, candidate, *o).code for o in ([], ["--mask", mask])] == [
        1,
        0,
    ]


def test_a_folder_of_shards_against_an_archive(tensors, tmp_path):
    (folder := tmp_path / "model").mkdir()
    for n in (0, 1):
        save(folder / f"m-0000{n + 1}-of-00002.safetensors", **dict([*LAYERS.items()][n::2]))
    np.savez_compressed(tmp_path / "port.npz", **PORT)
    assert tensors(folder, tmp_path / "port.npz").data["first_divergence"] == "layer.4"


ORDERS = [
    "input_ids model.embed_tokens model.layers.2.input_layernorm model.layers.2.self_attn.o_proj "
    "model.layers.2.self_attn model.layers.2.post_attention_layernorm model.layers.2.mlp "
    "model.layers.2 model.layers.10 model.norm lm_head",
    "rotary_emb h.0.attn.q_proj h.0.attn.o_proj h.0.mlp.up_proj h.0.mlp.down_proj norm",
    "wte h.0.ln_1 h.0.attn h.0.ln_2 h.0.mlp h.9 h.10 ln_f logits",
    "embeddings encoder.layer.0.attention encoder.layer.0.intermediate encoder.layer.0.output "
    "encoder.layer.11 last_hidden_state pooler",
    "encoder.block.3 encoder.final_layer_norm decoder.block.0 lm_head",
    "embed attn_0 mlp_0 attn_1 mlp_1 final_norm",
    "conv1 layer1.0 layer1.1 layer2.0 avgpool fc",
    "embedding layer_9 layer_10 output",
]


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: order.split()[1])
def test_the_models_order(order):
    names = order.split()
    assert in_model_order(sorted(names), True) == in_model_order(names[::-1], False) == names


def test_an_archive_keeps_the_order_in_which_it_was_saved():
    assert in_model_order(["zeta", "b.1", "b.2", "alpha"], True) == ["zeta", "b.1", "b.2", "alpha"]
    assert in_model_order(["b.2", "b.10", "b.1"], True) == ["b.1", "b.2", "b.10"]


def test_each_tensor_has_its_own_status(tensors):
    statuses = [each["status"] for each in tensors(LAYERS, PORT).data["tensors"]]
    assert statuses == ["pass"] * 4 + ["fail"] * 8


def test_no_tolerance_softens_bitwise_or_a_mask_of_truth_values(tensors):
    assert tensors(X, noisy(X), "--atol", 1).code == 0
    assert tensors(X, noisy(X), "--atol", 1, "--bitwise").code == 1
    assert tensors(X > 0, X > 0.01, "--max-relative-error", 0.5).code == 1


def test_an_array_without_a_name_pairs_with_the_tensor_that_is_named(tensors):
    assert (
        tensors(LAYERS, PORT["layer.4"], "--tensor", "layer.4").data["first_divergence"]
        == "layer.4"
    )


def test_a_pattern_a_mask_or_a_count_that_does_not_fit_is_refused(tensors, monkeypatch):
    assert "no tensor that matches 'h.*'" in tensors(LAYERS, PORT, "--tensor", "h.*").err
    assert "no tensor has that" in tensors(LAYERS, PORT, "--mask", np.ones((2, 31), int)).err
    monkeypatch.setattr(pairs, "MAX_TENSORS", 11)
    assert "has 12 tensors, and the limit is 11" in tensors(LAYERS, PORT).err


def test_two_lone_tensors_pair_whatever_their_names(tensors):
    assert tensors({"hidden": X}, {"output": X.astype("f2")}).json["status"] == "pass"


def test_a_limit_of_the_users_is_no_wider_inside_a_layer(tensors):
    sides = {"h.0": X, "h.0.mlp": X}, {"h.0": X, "h.0.mlp": noisy(X, 0.01)}
    assert [tensors(*sides, *limit).code for limit in ([], ["--max-relative-error", 0.005])] == [
        0,
        1,
    ]


def test_narrow_integers_must_be_equal_unless_a_limit_is_given(tensors):
    codes = (30 * X).astype("i1")
    sides = codes, codes + (X > 3).astype("i1")
    assert tensors(*sides, "--expect", "8bit").code == 1
    assert tensors(*sides, "--max-relative-error", 0.01).code == 0
