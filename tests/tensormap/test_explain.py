import gzip
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudadiag.backend.inputs import text as inputs_text
from cudadiag.backend.tensormap.log import scanning
from tests.running import cli, process
from tests.tensormap import logs
from tests.tensormap.logs import (
    CUTLASS,
    DEEPGEMM,
    DRESSINGS,
    DUMPS,
    NOISE,
    TILELANG_SOURCE,
    cutlass,
    explain,
)
from tests.tensormap.recordings import REPORTS


@pytest.mark.parametrize("dressing", DRESSINGS)
@pytest.mark.parametrize("printer", DUMPS)
def test_each_printer_is_read_however_the_log_is_dressed(printer, dressing):
    dump, expected = DUMPS[printer]
    result = explain(NOISE * 3 + DRESSINGS[dressing](dump))
    (found,) = result.data["maps"]
    assert {key: found[key] for key in expected} == expected
    assert (result.code, found["accepted"], found["count"]) == (1, False, 1)
    assert result.data["dropped"] == 0


@pytest.mark.parametrize("read_bytes", [61, 1000, 1 << 18])
def test_reads_may_end_anywhere(monkeypatch, read_bytes):
    monkeypatch.setattr(inputs_text, "_BLOCK_BYTES", read_bytes)
    monkeypatch.setattr(scanning, "_BATCH_CHARS", 1 << 20)
    rng = random.Random(read_bytes)
    log = "".join(NOISE * rng.randrange(40) + dump for dump, _ in [*DUMPS.values()] * 12)
    result = explain(log)
    assert [each["count"] for each in result.data["maps"]] == [12] * len(DUMPS)
    assert result.data["dropped"] == 0
    for found, (_, expected) in zip(result.data["maps"], DUMPS.values(), strict=True):
        assert {key: found[key] for key in expected} == expected
        assert re.search("TMA [Dd]|tma|elemType|_type", log.split("\n")[found["line"] - 1])


def test_a_log_without_line_ends_is_streamed_too(monkeypatch):
    monkeypatch.setattr(inputs_text, "_BLOCK_BYTES", 997)
    assert explain(("\r50%|##" * 3000 + CUTLASS) * 9).data["maps"][0]["count"] == 9


def test_an_empty_tensor_is_one_finding_with_a_count():
    steps = [REPORTS["T5"] | {"dims": [0, 1, 1, 100 + step % 4]} for step in range(88)]
    result = explain("".join(cutlass(each) for each in steps))
    (finding,) = result.findings()
    assert finding["summary"].startswith("the tensor is empty")
    assert "Skip the launch" in finding["remedy"]
    assert finding["evidence"]["count"] == 88
    assert [each["count"] for each in result.data["maps"]] == [22] * 4


def test_an_innermost_extent_of_0_in_real_memory_is_no_empty_batch():
    inner, outer = (
        explain(cutlass(REPORTS["T18"] | {"dims": dims})).findings()[0]
        for dims in ([0, 8], [64, 0])
    )
    assert ("Skip" in inner["remedy"], "Skip" in outer["remedy"]) == (False, True)


def test_addresses_fold_unless_they_change_the_verdict():
    addresses = [0x7F0000000000, 0x7F0000200000, 0x7F0000200008, 0]
    result = explain("".join(cutlass(REPORTS["T18"] | {"address": each}) for each in addresses))
    assert [(m["count"], m["accepted"]) for m in result.data["maps"]] == [
        (2, True), (1, False), (1, True)
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("case", "code", "words", "exit_code"),
    [
        ("T14", 715, "an earlier kernel faulted", 3),
        ("T17", 2, "memory ran out", 3),
        ("T18", 801, "compute capability 9.0", 1),
        ("T18", 201, "context", 3),
        ("T18", 1, "does not show the cause", 3),
        ("T17", 1, "only Blackwell", 1),
        ("T7", 1, "the address is null", 1),
    ],
)
def test_a_legal_map_gets_the_cause_of_its_code(case, code, words, exit_code):
    result = explain(cutlass(REPORTS[case], code))
    assert words in result.findings()[0]["summary"]
    assert result.code == exit_code
    (found,) = result.data["maps"]
    assert (found["accepted"], found["reported_result"]) == (True, code)
    assert found["arch"] == ("sm_100" if case == "T17" else "sm_90")


def test_a_given_architecture_overrides_the_dump():
    result = explain(cutlass(REPORTS["T17"]), "--arch", "sm_90")
    assert result.findings("dtype.arch", "fail")


def test_a_misaligned_descriptor_is_suspected_when_nothing_else_is():
    result = explain(cutlass(REPORTS["T18"]).replace("3340", "3348"))
    assert "8 bytes past" in result.findings("log.descriptor", "unknown")[0]["summary"]


def test_the_error_line_of_cutlass_belongs_to_the_block_above_it():
    log = "Error: Failed to initialize the TMA descriptor 700\n" + CUTLASS.rpartition("Error")[0]
    assert explain(log).data["maps"][0]["reported_result"] is None


@pytest.mark.parametrize("ending", ["01,", "11", "715715"])
def test_digits_run_together_are_no_code(ending):
    log = CUTLASS.replace("descriptor 1", f"descriptor {ending}")
    assert explain(log).data["maps"][0]["reported_result"] is None


@pytest.mark.parametrize(
    ("ending", "code"),
    [(". invalid argument", 1), (" an illegal memory access was encountered", 700), (" 1", 1)],
)
def test_trtllm_headers(ending, code):
    log = logs.TRTLLM.replace(" due to invalid argument", ending)
    log = log.replace("Type: 3", "Type: 3 (in gemm.h:12)")
    assert explain(log).data["maps"][0]["reported_result"] == code


def test_triton_strides_of_full_length_lose_the_last():
    assert explain(logs.TRITON.replace("[200]", "[200, 12800]")).data["maps"][0]["strides"] == [200]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("1024 64, shared memory: 128 64, outer stride: 512, swizzle: 128, elem size: 1",
         {"dtype": 14, "strides": [512], "arch": "sm_100"}),
        ("1024 64, shared memory: 256 64, outer stride: 512, swizzle: 128, elem size: 1",
         {"dtype": 13, "strides": [512], "arch": "sm_100"}),
        ("512 300 8, shared memory: 128 64 1, outer stride: 512 153600, swizzle: 128, elem size: 1",
         {"dtype": 0, "strides": [512, 153600], "arch": "sm_90"}),
        ("64 64, shared memory: 32 8, outer stride: 64, swizzle: 128 (base: 32), elem size: 4",
         {"swizzle": 4, "strides": [256]}),
        ("64 64, shared memory: 8 8, outer stride: 128, swizzle: 16 elem size: 2",
         {"swizzle": 0, "strides": [128]}),
    ],
)  # fmt: skip
def test_a_legal_deepgemm_line_is_no_failure(line, expected):
    result = explain(f"Making TMA desc: global memory: {line}\n")
    assert result.json["status"] == "pass"
    assert {key: result.data["maps"][0][key] for key in expected} == expected


def test_the_last_deepgemm_line_is_the_suspect():
    first, second = (DEEPGEMM.replace("4100", size) for size in ("4096", "2048"))
    assert "4096×300" in explain(first + second + first).findings("log.deepgemm")[0]["remedy"]


@pytest.mark.parametrize(
    "log",
    [
        "RuntimeError: Kernel call failed: Error: Failed to initialize the TMA descriptor X_desc\n",
        repr(re.sub(r"\(.*\)", "0x7ffc00001000", CUTLASS)),
        logs.TILELANG_SOURCE.replace("{100,64}", "{100,(int)m}"),
    ],
)
def test_missing_values_are_said_to_be_missing(log):
    result = explain(log)
    assert result.code == 3
    assert result.json["summary"].startswith("the values are missing")


def test_a_hand_made_copy_with_scalars():
    log = re.sub(r"\((\d+),.*\)", r"\1", CUTLASS).replace("dim            3", "tensorRank 1")
    log = log.replace("format", "tensorDataType").rpartition("Error")[0]
    (found,) = explain(log + "Error in tile TMA descriptor creation: invalid argument").data["maps"]
    assert (found["dims"], found["reported_result"]) == ([100], 1)


@pytest.mark.parametrize("log", ["", NOISE * 9, "uses TMA descriptors\nCUtensorMapDataType t;\n"])
def test_no_dump_exits_3(log):
    result = explain(log)
    assert (result.code, result.data["maps"]) == (3, [])
    assert "no tensor map dump" in result.json["summary"]


def shredded(rng, blocks):
    """Each `<<` of CuTe's printer is one write, and the ranks' writes fall in any order."""
    writes = [re.findall(r"\n?[A-Za-z][\w: ]*? +(?=[\d(])|0x\w+|\d+|\W", each) for each in blocks]
    assert ["".join(each) for each in writes] == blocks
    order = [n for n, each in enumerate(writes) for _ in each]
    rng.shuffle(order)
    return "".join(writes[n].pop(0) for n in order)


def test_shredded_blocks_are_dropped_and_counted():
    rng = random.Random(1)
    blocks = [cutlass(REPORTS[case]) for case in ("T1", "T9", "T13")]
    log = "".join(shredded(rng, blocks) for _ in range(200))
    alone = explain(log)
    assert (alone.code, alone.data["maps"], alone.data["dropped"]) == (3, [], 600)
    result = explain(log + CUTLASS)
    assert [each["dims"] for each in result.data["maps"]] == [[100, 500, 6]]
    assert "600 blocks dropped" in result.findings("log.dropped")[0]["summary"]


@pytest.mark.parametrize(
    "failure", [CUTLASS[:90], "Failed to initialize the TMA descriptor X_desc"]
)
def test_legal_debug_lines_do_not_hide_an_unread_failure(failure):
    assert explain(DEEPGEMM.replace("4100", "4096") + failure).code == 3


def test_legal_host_source_does_not_explain_its_error_line():
    legal = TILELANG_SOURCE.replace("{100,64}", "{104,64}").replace("{2,200}", "{2,208}")
    assert explain(legal).code == 0
    assert explain(legal + "Error: Failed to initialize the TMA descriptor X_desc\n").code == 3


@pytest.mark.parametrize("cut", ["globalStrides", "1)\nglobalStrides"])
def test_one_ranks_head_on_anothers_tail_is_no_map(cut):
    first, second = (cutlass(REPORTS[case]).partition(cut) for case in ("T9", "T13"))
    result = explain("".join([first[0], second[0], *first[1:], *second[1:]]))
    assert (result.data["maps"], result.data["trimmed"], result.data["dropped"]) == ([], [], 2)


@pytest.mark.parametrize("lead", [0, 5])
def test_ranks_that_name_their_lines_are_read_apart(lead):
    """With a lead of 5, one rank's head meets the other's tail and looks like a whole block."""
    first, second = (
        [f"[rank{n}]: {line}\n" for line in cutlass(REPORTS[case]).splitlines()]
        for n, case in enumerate(("T9", "T13"))
    )
    lines = [line for pair in zip(first, second, strict=True) for line in pair]
    if lead:
        lines = first[:lead] + second[:lead] + first[lead:] + second[lead:]
    result = explain("".join(lines))
    assert [(m["strides"], m["dims"][0], m["line"]) for m in result.data["maps"]] == [
        ([6932], 1733, 1), ([8192], 4096, lead + 1 if lead else 2)
    ]  # fmt: skip
    assert result.data["dropped"] == 0


def test_a_new_cause_is_listed_even_when_the_list_is_full(monkeypatch):
    monkeypatch.setattr(scanning, "MOST_LISTED", 5)
    legal = "".join(DEEPGEMM.replace("4100", str(64 * n)) for n in range(1, 21))
    result = explain(legal + DEEPGEMM)
    assert (result.code, len(result.data["maps"]), result.data["unlisted"]) == (1, 6, 15)
    assert any("15 more dumps" in each["summary"] for each in result.findings())


@pytest.mark.parametrize(
    ("late", "finding"),
    [
        (cutlass(REPORTS["T18"]).replace("(2,128", "(4,128"), "strides.inner"),
        (cutlass(REPORTS["T18"] | {"address": 0}), "address.null"),
    ],
)
def test_a_late_hazard_is_listed_too(monkeypatch, late, finding):
    monkeypatch.setattr(scanning, "MOST_LISTED", 2)
    log = "".join(cutlass(REPORTS["T18"] | {"dims": [64, 64 + n]}) for n in range(5))
    result = explain(log + late)
    assert result.findings(finding)
    assert "printed at least 2 times" in result.findings("log.unexplained")[0]["summary"]


def test_workers_give_the_answer_of_one_process(monkeypatch):
    maps = [REPORTS["T9"] | {"dims": [1733, 1 + n % 150]} for n in range(600)]
    log = "".join(cutlass(each) + DEEPGEMM.replace("4100", "4096") for each in maps)
    alone = explain(log)
    monkeypatch.setattr(inputs_text, "_BLOCK_BYTES", 10_000)
    monkeypatch.setattr(scanning, "_BATCH_CHARS", 10_000)
    monkeypatch.setattr(scanning, "usable_cores", lambda: 3)
    assert (explain(log).data, alone.data["dumps"]) == (alone.data, 1200)


@pytest.mark.parametrize(
    ("lines", "code", "exit_code", "words"),
    [
        ("", 700, 3, "an earlier kernel faulted"),
        (DEEPGEMM.replace("4100", "4096"), 1, 3, "do not show why"),
        (DEEPGEMM, 1, 1, "unaligned pitch"),
    ],
)
def test_the_exception_of_deepgemm_is_a_failure(lines, code, exit_code, words):
    result = explain(f"{lines}CUDA driver error (impls/runtime_utils.hpp:9): {code} (CUDA_ERROR)\n")
    assert result.code == exit_code
    assert any(words in each["summary"] for each in result.findings())


@pytest.mark.parametrize(
    ("error", "code"), [("1 (CUDA_ERROR_INVALID_VALUE)", 3), ("209 (CUDA_ERROR_NO_BINARY)", 0)]
)
def test_an_invalid_value_in_any_file_of_deepgemm_may_be_a_refusal(error, code):
    log = DEEPGEMM.replace("4100", "4096") + NOISE * 500
    assert explain(f"{log}CUDA driver error (csrc/tma.hpp:9): {error}\n").code == code


def test_a_small_tensor_is_no_alarm_in_a_log():
    line = DEEPGEMM.replace("4100", "4096").replace(" 300,", " 1,")
    assert explain(line, "--strict").json["status"] == "pass"


def test_an_error_line_is_no_pass_whatever_its_code():
    assert explain(cutlass(REPORTS["T18"], 0)).code == 3


def test_a_cut_block_does_not_drop_another_printers_whole_one():
    result = explain(logs.TRTLLM + CUTLASS[CUTLASS.index("oobFill") :] + CUTLASS[:90])
    assert (len(result.data["maps"]), result.data["dropped"]) == (1, 1)


def test_a_rotated_log(tmp_path):
    path, packed = tmp_path / "train.log.gz", gzip.compress(CUTLASS.encode())
    path.write_bytes(packed)
    assert cli("tensormap", "explain", str(path), "--json").data == explain(CUTLASS).data
    path.write_bytes(packed[:-20])
    result = cli("tensormap", "explain", str(path))
    assert (result.code, "cannot be decompressed" in result.err) == (2, True)


@pytest.mark.parametrize(
    "encode",
    [
        lambda log: gzip.compress(log.encode()),
        lambda log: log.encode("utf-16"),
        lambda log: log.encode().replace("█".encode(), b"\xff"),
    ],
    ids=["gzip", "utf-16", "stray bytes"],
)
def test_a_pipe_may_be_packed_wide_or_dirty(encode):
    log = (" 10%|█ | 1/9 🚀\n" * 9000 + CUTLASS) * 9
    result = cli("tensormap", "explain", "-", "--json", stdin=encode(log))
    assert [(each["count"], each["line"]) for each in result.data["maps"]] == [(9, 9001)]


@given(st.sampled_from(list(DUMPS)), st.integers(0, 600), st.integers(0, 9), st.text(max_size=6))
def test_damage_never_gives_a_traceback(printer, at, cut, text):
    dump = DUMPS[printer][0]
    at %= len(dump)
    assert not explain(dump[:at] + text + dump[at + cut :]).crashes


@pytest.mark.parametrize("printer", DUMPS)
def test_a_cut_block_is_never_misread(printer):
    dump, expected = DUMPS[printer]
    for end in range(0, len(dump), 7):
        for found in explain(dump[:end]).data["maps"]:
            assert found["dims"] == expected.get("dims", found["dims"])
            assert found["strides"] == expected["strides"]


def test_a_pipe_and_the_table():
    result = process("tensormap", "explain", "-", stdin=(CUTLASS * 3).encode() + b"\xff\x00")
    assert result.code == 1
    assert "CUTLASS" in result.out
    assert "(printed 3 times)" in " ".join(result.out.split())
