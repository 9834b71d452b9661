"""One replayed H100, healthy and with one fault at a time."""

import os
import shlex
import signal
import time

import pytest

from cudadiag.backend.canary.hardware.catalogue import CHECKS
from cudadiag.backend.canary.hardware.check_result import Injected
from cudadiag.backend.canary.hardware.details import Detail, MemoryDetail
from cudadiag.errors import CannotTell
from tests.canary_run import replay
from tests.canary_run.replay import verdict
from tests.devices.replay import process
from tests.running import cli

IDS = [check.id for check in CHECKS if check.scope == "gpu"]


def test_a_healthy_card_passes_every_check_on_every_sm(node):
    result = node.run()
    assert (result.code, result.json["status"]) == (0, "pass")
    assert set(IDS) <= {finding["id"] for finding in result.findings(status="pass")}
    (gpu,) = result.data["gpus"]
    assert (gpu["uuid"], gpu["sm_total"], gpu["sm_covered"]) == (node.uuids[0], 132, 132)
    assert gpu["memory_tested_bytes"] > 0.95 * gpu["memory_total_bytes"]
    (bf16,) = result.findings("compute.bf16")
    assert 700 < bf16["evidence"]["tflops"] < 1000
    assert "132 of 132" in bf16["summary"]


def test_the_seed_is_fresh_and_printed(node):
    assert node.run().data["seed"] != node.run().data["seed"]
    assert node.run("--seed", 0).data["seed"] == 0
    for format in ("table", "line"):
        assert "seed 4711" in cli("canary", "run", "--seed", 4711, "--format", format).out


@pytest.mark.parametrize("id", IDS)
def test_one_wrong_word_fails_and_says_where(node, id):
    node.spoil(0, id)
    result = node.run("--seed", 5)
    (finding,) = result.findings(status="fail")
    assert (result.code, finding["id"], finding["subject"]) == (1, id, node.uuids[0])
    assert "SM 17: expected 0x3f800000, observed 0x3f800004 (bit 2" in finding["summary"]
    assert finding["evidence"]["sm"] == 17
    command = finding["evidence"]["replay"]
    assert command == f"cudadiag canary run --gpu {node.uuids[0]} --only {id} --seed 5"
    assert cli(*shlex.split(command)[1:]).code == 1


def test_a_fault_in_a_later_pass_replays_as_the_first_pass_of_its_own_seed(node):
    node.spoil(0, "compute.fp32", pass_number=30)
    (finding,) = node.run("--seed", 5, "--level", "FULL").findings(status="fail")
    assert finding["evidence"]["replay"].endswith("--seed 35 --level full")


def test_an_injected_fault_fails_and_says_that_it_was_injected(node):
    node.spoil(0, "compute.bf16").injected = Injected({"sm": 17}, 2)
    result = node.run("--inject", "compute.bf16")
    (finding,) = result.findings(status="fail")
    assert (result.code, result.data["injected"]) == (1, ["compute.bf16"])
    assert finding["summary"].startswith("injected: ")
    assert "rehearsal" in finding["remedy"] and finding["evidence"]["rehearsal"]


def test_a_real_fault_is_not_taken_for_the_injected_one(node):
    node.spoil(0, "compute.bf16").injected = Injected({"sm": 99}, 2)
    (finding,) = node.run("--inject", "compute.bf16").findings(status="fail")
    assert "rehearsal" not in finding["remedy"] and not finding["evidence"]["rehearsal"]


def test_a_check_that_misses_its_injected_bit_is_no_pass(node):
    assert verdict(node.run("--inject", "compute.bf16"), "compute.bf16") == ("unknown", 3)


def test_an_sm_that_missed_one_phase_is_no_pass(node):
    node.results[0]["compute.int8"].covered["vote"].remove(40)
    result = node.run()
    assert verdict(result, "compute.int8") == ("unknown", 3)
    assert result.data["gpus"][0]["sm_covered"] == 131


@pytest.mark.parametrize("id", ["transfer.host", "memory.device"])
def test_a_result_that_lacks_its_detail_is_no_pass(node, id):
    node.results[0][id].detail = Detail()
    assert verdict(node.run(), id) == ("unknown", 3)


def test_a_check_that_compared_nothing_is_no_pass(node):
    node.results[0]["transfer.host"].compared = 0
    assert verdict(node.run(), "transfer.host") == ("unknown", 3)


@pytest.mark.parametrize(("share", "expected"), [(0.951, ("pass", 0)), (0.949, ("unknown", 3))])
def test_too_little_memory_is_no_pass(node, share, expected):
    detail = node.results[0]["memory.device"].detail
    detail.tested_bytes = int(share * detail.free_bytes)
    assert verdict(node.run(), "memory.device") == expected


def test_all_of_the_little_that_another_job_left_free_is_no_pass(node):
    node.results[0]["memory.device"].detail = MemoryDetail(1 << 28, 1 << 28)
    assert verdict(node.run(), "memory.device") == ("unknown", 3)
    node.results[0]["memory.device"].detail.small_footprint = True
    assert verdict(node.run("--shared"), "memory.device") == ("pass", 0)


def test_what_a_card_lacks_is_skipped_with_the_reason(node):
    node.machine.gpus[0].become("Tesla T4", (7, 5), 0x1EB8, 6)
    result = node.run()
    assert verdict(result, "compute.bf16") == ("skip", 0)
    assert "needs compute capability 8.0" in result.findings("compute.bf16")[0]["summary"]


def test_nothing_but_skips_is_no_pass_and_makes_no_context(node):
    node.machine.gpus[0].become("Tesla T4", (7, 5), 0x1EB8, 6)
    assert (node.run("--only", "compute.e4m3").code, node.started) == (3, [])
    assert node.run("--inject", "compute.e4m3").code == 3


def test_a_busy_gpu_gets_no_context_unless_shared(node):
    node.machine.gpus[0].use(900, compute=[process(4242, 900)])
    assert verdict(node.run(), "busy") == ("unknown", 3)
    assert node.started == []
    assert node.run("--shared").code == 0
    assert node.started == node.uuids


def test_no_driver_is_unknown_unless_gpus_are_expected(node):
    node.machine.starting = {"error": 12}
    result = node.run()
    assert (result.code, result.data["gpus"]) == (3, [])
    assert result.findings()[0]["remedy"]
    assert node.run("--expect-gpus", 1).code == 1


def test_the_passive_signals_are_part_of_the_run(node):
    node.machine.gpus[0].calls["RemappedRows"] = [0, 0, 0, 1]
    result = node.run()
    assert (result.code, result.data["gpus"][0]["status"]) == (1, "fail")


def no_compiler():
    raise CannotTell("NVRTC is not installed")


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (replay.hang, ("fail", 1)),
        (replay.driver_error(214), ("fail", 1)),
        (replay.driver_error(700), ("fail", 1)),
        (replay.driver_error(2), ("unknown", 3)),
        (replay.crash, ("unknown", 3)),
        (no_compiler, ("unknown", 3)),
        (lambda: 1 / 0, ("unknown", 3)),
    ],
)
def test_only_the_gpus_own_fault_fails_a_broken_run(node, ending, expected):
    node.ends[0] = ("compute.fp64", ending)
    result = node.run("--timeout", 3)
    assert verdict(result, "compute.fp64") == expected
    assert result.findings("compute.fp32", "pass")
    (incomplete,) = result.findings("canary.incomplete", "unknown")
    assert "compute.int8" in incomplete["evidence"]["checks"]


def test_a_trap_on_a_card_that_we_never_ran_on_may_be_our_bug(node):
    node.machine.gpus[0].become("NVIDIA A100", (8, 0), 0x20B2, 7)
    node.ends[0] = ("compute.fp64", replay.driver_error(715))
    assert node.run().code == 3


@pytest.mark.parametrize(("spoilt", "code"), [(True, 1), (False, 130)])
def test_an_interruption_keeps_the_faults_found_so_far(node, tmp_path, spoilt, code):
    def interrupt():
        time.sleep(0.1)
        os.kill(os.getppid(), signal.SIGUSR1)
        replay.hang()

    if spoilt:
        node.spoil(0, "compute.int32")
    node.ends[0] = ("compute.fp64", interrupt)
    handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    result = node.run("--duration", 50, "--output", tmp_path / "burn.json")
    signal.signal(signal.SIGUSR1, handler)
    assert (result.code, (tmp_path / "burn.json").exists()) == (code, spoilt)
    assert ("--only compute.int32" in result.out) == spoilt


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--only", "compute.bf61"], "Did you mean compute.bf16"),
        (["--only", ""], "no check"),
        (["--only", "memory", "--inject", "compute.fp32"], "--only leaves out"),
        (["--duration", 60, "--timeout", 30], "cut short"),
        (["--duration", 60, "--only", "transfer.peer"], "cannot fill a burn-in"),
        (["--duration", "nan"], "positive"),
        (["--timeout", 0], "positive"),
        (["--gpu", 7], "7"),
    ],
)
def test_bad_usage_is_refused_before_any_gpu_is_touched(node, arguments, cause):
    result = node.run(*arguments)
    assert (result.code, node.started) == (2, [])
    assert cause in result.err


def test_only_takes_families_lists_and_any_case(node):
    result = node.run("--only", "TRANSFER, compute.fp32", "--only", "tma.*")
    ran = {finding["id"] for finding in result.findings()} & set(IDS)
    assert ran == {"transfer.host", "compute.fp32", "tma.copy"}


def test_the_catalogue_is_listed():
    assert [each["id"] for each in cli("canary", "list", "--json").data["checks"]] == [
        *IDS,
        "transfer.peer",
    ]
