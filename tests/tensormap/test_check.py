import gzip
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudadiag.backend.process.supervisor import DEFAULT_TIMEOUT_S
from cudadiag.backend.tensormap import batches
from cudadiag.backend.tensormap.rules.hazards import HAZARDS
from cudadiag.cli.tensormap import TIMEOUT_S
from tests.running import ROOT, cli
from tests.tensormap.recordings import REPORTS, as_lines

CLEAN = REPORTS["T18"]
TILE = ["--dtype", "bf16", "--shape", "4096,1024", "--tile", "128,64", "--swizzle", "128B"]


def check(*options, stdin=b""):
    return cli("tensormap", "check", "--json", *options, stdin=stdin)


def check_map(map, *options):
    return check("--from", "-", *options, stdin=as_lines([map]))


@pytest.mark.parametrize(
    ("case", "rule", "words", "fix"),
    [
        ("T1", "strides.alignment", "axis 2 has extent 1", {"strides": [128, 2048, 4096]}),
        ("T3", "strides.range", "int32 overflow", {"strides": [49152, 384, 6442450944]}),
        ("T5", "dims.range", "Skip the launch", {"dims": [1, 1, 1, 327680]}),
        ("T9", "strides.alignment", "6,944 bytes", {"strides": [6944]}),
        ("T10", "box.swizzle", "rank-3 split: dims [16, 64, 3]", {"box": [16, 64]}),
        ("T11", "box.range", "2 copies", {"box": [256]}),
        ("T13", "box.swizzle", "strides [8192, 128], box [64, 128, 2]", {"box": [64, 128]}),
    ],
)
def test_reported_cases(case, rule, words, fix):
    result = check_map(REPORTS[case])
    (finding,) = result.findings()
    assert (result.code, finding["id"], finding["subject"]) == (1, rule, case)
    assert words in f"{finding['summary']} {finding['remedy']}"
    assert result.data["maps"][0]["violations"][0]["mend"] == fix


@pytest.mark.parametrize(
    ("change", "words", "fix"),
    [
        ({"dims": [100, 64], "strides": [100]}, "strides in elements", {"strides": [208]}),
        ({"strides": [-128]}, "a negative stride", {"strides": [128]}),
        ({"address": 0x7F0000000008}, "8 bytes past", {"address": 0x7F0000000000}),
        ({"swizzle": 128}, "128B is 3", {"swizzle": 3}),
        ({"dtype": 1, "oob": 1}, "floating-point", {"oob": 0}),
        ({"dims": [64, 2**64 - 5]}, "a negative extent", {"dims": [64, 2**32]}),
    ],
)
def test_common_slips_are_named(change, words, fix):
    (broken,) = check_map(CLEAN | change).data["maps"][0]["violations"]
    assert words in f"{broken['summary']} {broken['remedy']}"
    assert broken["mend"] == fix


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"dims": [100, 64], "strides": [100]}, "[200]. That alone is refused: copy the data to"),
        ({"dims": [100, 64], "strides": [200]}, "The data must move too"),
        ({"strides": [2], "inner_stride": 100}, "lands transposed. That alone is refused"),
        ({"box": [60, 64]}, "moves 64 elements, not 60"),
        ({"box": [64, 300]}, "moves 512 elements, not 300"),
        ({"address": 0x7F0000000008}, "shifts the data"),
    ],
)
def test_a_fix_says_what_it_changes_for_the_kernel(change, words):
    assert words in check_map(CLEAN | change).findings()[0]["remedy"]


@pytest.mark.parametrize(
    ("change", "hazard"),
    [({"coords": [4, 0]}, "coords.inner"), ({"inner_stride": 2}, "strides.inner")],
)
def test_a_broken_rule_does_not_hide_what_would_fail_after_its_fix(change, hazard):
    result = check_map(CLEAN | {"l2": 9, "box": [64, 65]} | change)
    assert [each["id"] for each in result.findings()] == ["l2.known", hazard]


def test_workers_give_the_answers_and_errors_of_one_process(monkeypatch):
    lines, table = as_lines([*REPORTS.values()] * 9), ("tensormap", "check", "--from", "-")
    alone, alone_table = check("--from", "-", stdin=lines), cli(*table, stdin=lines)
    assert "27 of 99 accepted" in alone_table.out
    monkeypatch.setattr(batches, "_MAPS_A_TASK", 7)
    monkeypatch.setattr(batches, "_MAPS_A_WORKER", 7)
    monkeypatch.setattr(batches, "usable_cores", lambda: 3)
    shared = check("--from", "-", stdin=lines)
    assert (shared.data, shared.findings()) == (alone.data, alone.findings())
    assert cli(*table, stdin=lines).out == alone_table.out
    broken = check("--from", "-", stdin=lines + b"{oops\n" + lines + b"{}\n")
    assert (broken.code, "line 100 is not valid JSON" in broken.err) == (2, True)


def test_a_packed_file(tmp_path):
    path = tmp_path / "maps.jsonl.gz"
    path.write_bytes(gzip.compress(lines := as_lines(REPORTS.values())))
    assert check("--from", str(path)).data == check("--from", "-", stdin=lines).data


def test_utf16_from_a_pipe():
    lines = as_lines(REPORTS.values())
    wide = gzip.compress(lines.decode().encode("utf-16"))
    assert check("--from", "-", stdin=wide).data == check("--from", "-", stdin=lines).data


def test_padding_a_pitch_widens_the_axes_around_it():
    (map,) = check("--dtype", "f32", "--shape", "4,128,1733", "--tile", "1,32,32").data["maps"]
    assert map["violations"][0]["mend"] == {"strides": [6944, 6944 * 128]}


def test_every_broken_rule_is_reported_with_its_value_and_limit():
    result = check_map(CLEAN | {"strides": [130], "box": [300, 0], "l2": 9})
    assert [(v["field"], v["value"], v["limit"]) for v in result.data["maps"][0]["violations"]] == [
        ("l2", 9, "0 to 3"),
        ("strides[0]", 130, "a multiple of 16"),
        ("box[0]", 300, "1 to 256"),
        ("box[1]", 0, "1 to 256"),
        ("box[0]", 300, "a multiple of 8"),
        ("box[0]", 300, "at most 64"),
    ]


INTERLEAVED = {"rank": 3, "dims": [8, 4, 4], "strides": [256, 1024], "element_strides": [1] * 3}
INTERLEAVED |= {"box": [8, 1, 2], "interleave": 2, "swizzle": 1}
IM2COL = INTERLEAVED | {"box": None, "interleave": 0, "swizzle": 0, "channels_per_pixel": 8}
WARNINGS = {
    "address.null": {"address": 0},
    "strides.inner": {"inner_stride": 2},
    "dims.long": {"dims": [64, 2**31 + 1]},
    "strides.overlap": {"strides": [64]},
    "strides.blackwell": {"strides": [256], "arch": "sm_100"},
    "box.oversized": {"box": [64, 65]},
    "box.shared": {"smem_offset": 225 * 1024},
    "box.narrow": {"box": [32, 64]},
    "element_strides.inner": {"element_strides": [2, 1]},
    "interleave.swizzle": INTERLEAVED | {"swizzle": 0},
    "interleave.channels": INTERLEAVED | {"box": [8, 2, 2]},
    "smem.alignment": {"smem_offset": 64},
    "smem.pattern": {"smem_offset": 128},
    "coords.inner": {"coords": [4, 0]},
    "coords.range": {"coords": [0, -1], "store": True},
    "coords.im2col": IM2COL | {"pixels_per_column": 8, "coords": [0, 4, 0]},
    "store.ragged": {"dims": [100, 64], "strides": [208], "store": True},
    "packed.direction": {"dtype": 14, "dims": [256, 64], "box": [128, 8], "store": True}
    | {"arch": "sm_100"},
}


CERTAIN = {"strides.inner", "box.shared", "smem.alignment", "packed.direction"}
CERTAIN |= {"coords.inner", "coords.range", "coords.im2col"}


@pytest.mark.parametrize("id", [hazard.id for hazard in HAZARDS])
def test_each_hazard_is_found_alone_and_a_certain_fault_fails(id):
    result = check_map(CLEAN | WARNINGS[id])
    status = "fail" if id in CERTAIN else "info" if id == "box.oversized" else "warn"
    listed = cli("tensormap", "rules", "--json").data["warnings"]
    assert next(each["status"] for each in listed if each["id"] == id) in (status, "warn")
    assert result.data["maps"][0]["accepted"]
    assert [
        (f["id"], f["status"]) for f in result.findings() if f["id"] not in ("map", "arch")
    ] == [(id, status)]
    assert result.code == (id in CERTAIN)


@pytest.mark.parametrize("copy", [{"coords": [0, 0]}, {"smem_offset": 0}, {"store": True}])
def test_a_copy_through_a_null_address_fails(copy):
    assert check_map(CLEAN | {"address": 0} | copy).findings("address.null", "fail")


def test_only_a_load_needs_room_for_a_barrier():
    full = {"dtype": "f32", "shape": [512, 256], "tile": [227, 256]}
    assert (check_map(full).code, check_map(full | {"store": True}).code) == (1, 0)


def test_a_box_is_shrunk_until_the_gpu_has_room_for_it():
    tensor = {"dtype": "f32", "shape": [512, 512], "tile": [256, 256], "arch": "sm_120"}
    (map,) = check_map(tensor).data["maps"]
    assert (map["violations"][0]["mend"], map["warnings"]) == ({"box": [256, 64]}, [])
    assert check_map(tensor | {"tile": [128, 256], "l2": 9}).findings("box.shared", "fail")


@pytest.mark.parametrize("arch", ["sm_90", "sm_100"])
@pytest.mark.parametrize(
    "tensor",
    [
        {"shape": [1, 512], "tile": [64, 64]},
        {"shape": [7, 32], "tile": [128, 64]},
        {"shape": [1, 1, 8, 128], "tile": [1, 128, 1, 64]},
        {"shape": [1000, 72], "tile": [128, 64], "store": True},
        {"shape": [4, 2048, 64], "stride": [0, 64, 1], "tile": [1, 64, 64]},
        {"shape": [8, 16, 64], "stride": [64, 512, 1], "tile": [1, 16, 64]},
    ],
)
def test_an_everyday_tensor_passes_even_strictly(tensor, arch):
    result = check_map({"dtype": "bf16", "swizzle": "128B"} | tensor, "--strict", "--arch", arch)
    assert (result.json["status"], len(result.findings("map", "pass"))) == ("pass", 1)


@pytest.mark.parametrize(
    "change", [{"store": True}, {"stride": [0, 32, 1]}], ids=["a store", "real overlap"]
)
def test_a_broadcast_still_warns_where_it_matters(change):
    tensor = {"dtype": "bf16", "shape": [4, 64, 64], "stride": [0, 64, 1], "tile": [1, 8, 64]}
    assert check_map(tensor | change).findings("strides.overlap", "warn")


@pytest.mark.parametrize(
    ("rows", "stride", "arch", "warns"),
    [
        (512, 128, "sm_100", True),  # spans 128 bytes short of 128 KB
        (513, 128, "sm_100", False),
        (64, 0, "sm_120", True),
        (64, 64, "sm_100", False),
        (1, 128, "sm_100", False),
        (64, 128, "sm_90", False),
    ],
)
def test_blackwell_warns_of_a_small_strided_tensor(rows, stride, arch, warns):
    tensor = {"dtype": "bf16", "shape": [rows, 64], "stride": [stride, 1], "tile": [1, 64]}
    assert bool(check_map(tensor, "--arch", arch).findings("strides.blackwell", "warn")) == warns


def test_a_pass_names_what_was_not_given():
    assert [each["id"] for each in check(*TILE).json["not_checked"]] == ["address", "copy"]
    whole = check(*TILE, "--address", "0x7f00", "--coords", "0,0", "--smem-offset", "0")
    assert whole.json["not_checked"] == []


@pytest.mark.parametrize(
    "change",
    [
        {},
        INTERLEAVED,
        {"coords": [-8, -1], "smem_offset": 2048},
        {"dims": [64, 1], "strides": [0], "box": [64, 1]},
        {"rank": 3, "dims": [64, 99, 4], "strides": [512, 128], "box": [64, 8, 2]}
        | {"element_strides": [1] * 3},
    ],
)
def test_sound_maps_raise_no_alarm(change):
    assert check_map(CLEAN | change, "--strict").json["status"] == "pass"


def test_a_shifted_pattern_is_shown_with_the_alignment():
    (finding,) = check_map(CLEAN, "--smem-offset", "128").findings()
    assert "1 0 3 2 5 4 7 6" in finding["summary"]
    assert "1,024 bytes" in finding["remedy"]


def test_a_stride_that_wrapped_to_a_legal_value_is_an_overflow():
    wrapped = {"dims": [64, 2**26 + 8, 2], "strides": [128, 1024], "box": [64, 8, 1]}
    (finding,) = check_map({"dtype": "bf16", **wrapped}).findings()
    assert finding["summary"].startswith("an int32 overflow")


def test_a_gpu_without_tma():
    result = check(*TILE, "--arch", "8.9")
    assert (result.code, result.data["maps"][0]["accepted"]) == (1, False)
    assert "compute capability 9.0" in result.json["summary"]


def test_a_transposed_view_is_fixed_by_swapping_its_axes():
    options = ["--dtype", "f16", "--shape", "512,64", "--stride", "1,512", "--tile", "32,8"]
    result = cli("tensormap", "check", *options)
    assert "a transposed view" in result.out
    assert "--shape 64,512 --stride 512,1 --tile 8,32" in result.out


ARGUMENTS = {"dtype": 9, "rank": 2, "dims": [1024, 4096], "strides": [2048], "box": [64, 128]}
ARGUMENTS |= {"element_strides": [1, 1], "interleave": 0, "swizzle": 3, "l2": 0, "oob": 0}
TOML = 'dtype = "BF16"\ndims = [1024, 4096]\nstrides = [2048]\nbox = [64, 128]\nswizzle = "128b"\n'


@pytest.mark.parametrize(
    "text",
    [
        TOML,
        "\ufeff\r\n# a tile\r\n" + TOML.replace("\n", "\r\n").replace("dims", "Dims"),
        "[[map]]\n" + TOML.replace('"128b"', '"CU_TENSOR_MAP_SWIZZLE_128B"'),
        'dtype = "torch.bfloat16"\nshape="torch.Size([4096, 1024])"\ntile="128x64"\nswizzle=3',
        as_lines([ARGUMENTS]).decode(),
        "[" + as_lines([ARGUMENTS]).decode().replace(", ", ",\n") + "]",
        "\ufeff\n# two maps\n" + as_lines([ARGUMENTS] * 2).decode().replace("\n", "\r\n\r\n"),
    ],
)
def test_every_way_to_write_a_map_gives_the_same(text):
    for map in check("--from", "-", stdin=text.encode()).data["maps"]:
        assert {key: map[key] for key in ARGUMENTS} == ARGUMENTS


def test_options_give_the_same_and_a_report_can_be_read_back():
    first = check(*TILE)
    assert ARGUMENTS.items() <= first.data["maps"][0].items()
    assert check("--from", "-", stdin=first.out.encode()).data == first.data


@pytest.mark.parametrize(
    ("options", "text", "words"),
    [
        ([], None, "no tensor map was given"),
        (TILE[:4], None, "--tile is missing"),
        ([*TILE, "--strides", "2048"], None, "two ways"),
        ([*TILE, "--stride", "1"], None, "--stride has 1"),
        ([*TILE, "--coords", "1,2,3"], None, "--coords has 3 entries"),
        ([*TILE, "--coords", "1,,2"], None, "--coords must be a list"),
        ([*TILE, "--l2", "big"], None, "--l2 must be a number or one of"),
        ([*TILE, "--arch", "sm_9"], None, "no architecture"),
        ([], "", "holds no tensor map"),
        ([], TOML.replace("swizzle", "swizle"), "Did you mean swizzle"),
        ([], TOML.replace("[2048]", "[2, 2048]"), "leave out the innermost"),
        ([], TOML.replace("4096", "40.5"), "'dims' must be a list"),
        ([], TOML.replace("4096", "true"), "'dims' must be a list"),
        ([], "My maps\n" + as_lines([ARGUMENTS]).decode(), "line 1 is not valid JSON"),
        ([], as_lines([ARGUMENTS]).decode() + "{oops\n", "line 2 is not valid JSON"),
        ([], '{"dtype": 1, "dtype": 2}\n' * 2, "'dtype' stands twice"),
        ([], as_lines([ARGUMENTS, {"dtype": 1}]).decode(), "line 2: 'dims' is missing"),
    ],
)
def test_bad_input_names_its_cause(options, text, words):
    source = [] if text is None else ["--from", "-"]
    result = check(*options, *source, stdin=(text or "").encode())
    assert result.code == 2
    assert words in result.err


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 300) | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=4,
)
KEYS = st.sampled_from([*ARGUMENTS, "address", "coords", "smem_offset", "lower_corner", "id"])


@pytest.mark.parametrize("command", ["check", "layout", "suggest"])
@given(change=st.dictionaries(KEYS, VALUES, max_size=2))
def test_no_input_gives_a_traceback(command, change):
    result = cli("tensormap", command, "--from", "-", stdin=as_lines([ARGUMENTS | change]))
    assert not result.crashes


def test_check_imports_neither_numpy_nor_cuda():
    command = [sys.executable, "-X", "importtime", "-m", "cudadiag", "tensormap", "check", *TILE]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "rich" in imported
    assert not imported & {"numpy", "cuda.bindings", "pynvml", "cudadiag.backend.process.workers"}


def test_the_default_timeout_is_the_supervisors():
    assert TIMEOUT_S == DEFAULT_TIMEOUT_S


def test_a_tile_that_fills_shared_memory_leaves_no_room_for_a_loads_barrier():
    tile = {"dtype": 7, "dims": [256, 256], "strides": [1024], "box": [256, 227], "swizzle": 0}
    assert [check_map(CLEAN | tile | {"store": store}).code for store in (True, False)] == [0, 1]


@pytest.mark.parametrize(
    ("change", "warns"),
    [({"store": False}, False), ({"coords": [0, 0]}, False), ({"coords": [64, 0]}, True)],
)
def test_a_ragged_row_matters_only_to_a_store_that_reaches_its_end(change, warns):
    result = check_map(CLEAN | WARNINGS["store.ragged"] | change)
    assert bool(result.findings("store.ragged")) == warns
