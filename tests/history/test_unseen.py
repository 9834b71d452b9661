"""A failure stands, in the history and in a summary, through a check that did not look at it."""

import time

import pynvml
import pytest

from cudadiag.backend.canary.hardware.rings import Unusable
from tests.canary_run.replay import driver_error
from tests.devices.replay import error
from tests.fleet.reports import report, stamp, summarize, verdicts
from tests.history.test_clearing import CRC, crash, fix, nvlink_errors, standing, throttle
from tests.running import cli

FATAL = pynvml.NVML_FI_DEV_PCIE_COUNT_FATAL_ERROR
SRAM = {"volatileUncParity": 0, "volatileUncSecDed": 0, "bThresholdExceeded": 1}


def policy(node, text):
    (path := node.state.parent / "policy.toml").write_text(f"[rules]\n{text}\n")
    return "--policy", path


def sram_not_root(node):
    node.gpu.calls["SramEccErrorStatus"] = SRAM
    first = node.check()
    node.gpu.calls["SramEccErrorStatus"] = error(4)
    return "ecc.sram_threshold", first, node.check()


def rows_mig_on(node):
    node.gpu.calls["RemappedRows"] = [0, 1, 0, 1]
    first = node.check()
    node.gpu.split(2)
    return "rows.failed", first, node.check()


def rows_skipped(node):
    node.gpu.calls["RemappedRows"] = [0, 1, 0, 1]
    return "rows.failed", node.check(), node.check(*policy(node, '"rows.failed" = "skip"'))


def rows_refused_and_unreadable_only_warns(node):
    site = policy(node, '"gpu.unreadable" = "warn"')
    node.gpu.calls["RemappedRows"] = [0, 1, 0, 1]
    first = node.check(*site)
    node.gpu.calls["RemappedRows"] = error(999)
    return "rows.failed", first, node.check(*site)


def counter_refused(node):
    node.gpu.fields[FATAL] = 0
    node.check()
    node.gpu.fields[FATAL] = 5
    first = node.check()
    node.gpu.fields[FATAL] = error(999)
    return "pcie.fatal_errors", first, node.check()


def baseline_without_the_key(node):
    def check(key):
        (path := node.state.parent / "b.toml").write_text(
            f'format = 1\n[[model]]\nname = "H100 80GB HBM3"\n{key}\n'
        )
        return node.check("1", "--baseline", path)

    return "baseline.nvlinks", check("nvlinks = 18"), check("gpus = 2")


def peer_crash_then_one_gpu(node):
    node.ends[1] = ("transfer.peer", driver_error(214))
    return "transfer.peer", node.run(), node.run("--gpu", "1")


def crc_storm_then_one_gpu(node):
    nvlink_errors(node)
    first = node.run()
    fix(node)  # with no partner, nothing is sent over NVLink
    return "nvlink.crc_storm", first, node.run("--gpu", "1")


def slice_crash_then_other_slice(node):
    a, b = node.gpu.split(2)
    crash(node)
    first = node.run("--gpu", a.uuid)
    fix(node)
    return "compute.fp64", first, node.run("--gpu", b.uuid)


def slice_crash_then_that_slice_busy(node):
    a, _ = node.gpu.split(2)
    crash(node)
    first = node.run("--gpu", a.uuid)
    fix(node)
    a.use(9000)
    later = node.run()
    assert [each["subject"] for each in later.findings("busy")] == [a.uuid]
    return "compute.fp64", first, later


def whole_crash_then_one_slice(node):
    crash(node)
    first = node.run()
    fix(node)
    a, _ = node.gpu.split(2)
    return "compute.fp64", first, node.run("--gpu", a.uuid)


def only_softens(node):
    throttle(node)
    first = node.run()
    node.loads[1].update(clock_events={0x20: 33})
    return "speed.clocks", first, node.run("--only", "memory.shared")


def slow_then_that_check_out_of_memory(node):
    node.slow_down(1, "compute.bf16", 0.1)
    first = node.run()
    node.ends[1] = ("compute.bf16", driver_error(2))
    return "speed.floor", first, node.run()


def burn_in_then_burn_in_in_doubt(node):
    throttle(node)
    first = node.run("--duration", 20)
    fix(node)
    node.results[1]["compute.fp64"].covered["vote"].remove(40)
    return "speed.clocks", first, node.run("--duration", 20)


def fabric_just_booted(node):
    node.machine.write("proc/uptime", "99999 1\n")
    node.gpu.calls["GpuFabricInfo"] = node.gpu.calls["GpuFabricInfoV"] = {"state": 1, "status": 0}
    first = node.check()
    node.reboot()
    node.machine.write("proc/uptime", "30 1\n")
    return "fabric.not_started", first, node.check()


def fabric_then_mig(node):
    fabric_just_booted(node)
    node.machine.write("proc/uptime", "99999 1\n")
    first = node.check()
    node.gpu.split(2)
    return "fabric.not_started", first, node.check()


def no_peer_access(sender, receiver):
    raise Unusable("no peer access")


def peer_crash_then_no_path(node):
    id, first, _ = peer_crash_then_one_gpu(node)
    fix(node)
    node.wires.on_send = no_peer_access
    return id, first, node.run()


def crc_storm_then_no_path(node):
    id, first, _ = crc_storm_then_one_gpu(node)
    node.wires.on_send = no_peer_access
    return id, first, node.run()


def crc_storm_then_an_unconfirmed_path(node):
    id, first, _ = crc_storm_then_one_gpu(node)
    node.wires.path = lambda sender, receiver: "unconfirmed"
    return id, first, node.run()


def counter_refused_under_load(node):
    node.gpu.fields[FATAL] = 0
    node.during(1, {FATAL: 5})
    first = node.run()
    fix(node)
    node.gpu.fields[FATAL] = error(999)
    return "transfer.link", first, node.run()


def crash_then_spared(node, id, option):
    node.ends[1] = (id, driver_error(214))
    first = node.run()
    fix(node)
    return id, first, node.run(option)


def tensor_crash_then_mma_sync(node):
    return crash_then_spared(node, "compute.bf16", "--mma-sync")


def memory_crash_then_shared(node):
    return crash_then_spared(node, "memory.device", "--shared")


def whole_crash_then_a_container_with_one_slice(node):
    crash(node)
    first = node.run()
    fix(node)
    node.gpu.split(1)
    node.machine.write(".dockerenv", "")
    return "compute.fp64", first, node.run()


def link_failure_then_a_run_in_doubt(node):
    id, first, _ = counter_refused_under_load(node)
    node.gpu.fields[FATAL] = 5
    node.results[1]["compute.fp64"].covered["vote"].remove(40)
    return id, first, node.run()


CASES = [
    whole_crash_then_a_container_with_one_slice,
    link_failure_then_a_run_in_doubt,
    fabric_then_mig,
    peer_crash_then_no_path,
    crc_storm_then_no_path,
    crc_storm_then_an_unconfirmed_path,
    counter_refused_under_load,
    tensor_crash_then_mma_sync,
    memory_crash_then_shared,
    sram_not_root,
    rows_mig_on,
    rows_skipped,
    rows_refused_and_unreadable_only_warns,
    counter_refused,
    baseline_without_the_key,
    peer_crash_then_one_gpu,
    crc_storm_then_one_gpu,
    slice_crash_then_other_slice,
    slice_crash_then_that_slice_busy,
    whole_crash_then_one_slice,
    only_softens,
    slow_then_that_check_out_of_memory,
    burn_in_then_burn_in_in_doubt,
    fabric_just_booted,
]


def aged(result, age_s=900):
    old = result.json | {"time": stamp(age_s)}
    if "system" in old["data"]:
        old["data"]["system"]["local_time"] = stamp(age_s)
    return old


@pytest.mark.parametrize("case", CASES)
def test_a_check_that_did_not_look_clears_nothing(node, case):
    id, first, later = case(node)
    assert first.findings(id, "fail")
    assert id in standing(node)
    assert summarize([aged(first), later.json]).findings(id, "fail")


def test_a_run_names_a_refused_counter_without_a_history(node, monkeypatch):
    monkeypatch.delenv("CUDADIAG_STATE")
    id, first, later = counter_refused_under_load(node)
    gaps = [each["subject"] for each in later.json["not_checked"] if "fatal" in each["id"]]
    assert gaps == [node.uuid]
    assert summarize([aged(first), later.json]).findings(id, "fail")


@pytest.mark.parametrize("case", [rows_mig_on, fabric_then_mig])
def test_a_report_of_the_first_release_says_in_its_findings_what_it_skipped(node, case):
    id, *results = case(node)
    first, later = aged(results[0]), results[1].json
    del later["not_checked"]
    later["environment"]["cudadiag"] = "0.1.0"
    assert summarize([first, later]).findings(id, "fail")


def test_one_reading_by_the_first_release_clears_no_rising_counter(node):
    id, first, _ = counter_refused(node)
    node.gpu.fields[FATAL] = 5
    later = node.check().json
    assert summarize([aged(first), later]).code == 0
    later["environment"]["cudadiag"] = "0.1.0"
    assert summarize([aged(first), later]).findings(id, "fail")


@pytest.mark.parametrize("spare", [("--shared",), ("--only", "compute"), ("--gpu", "1")])
@pytest.mark.parametrize("order", [1, -1])
def test_the_heavier_of_two_runs_that_found_it_sets_the_bar(node, spare, order):
    nvlink_errors(node)
    for options in [spare, ()][::order]:
        assert node.run(*options).code == 1
    fix(node)
    node.run(*spare)
    assert standing(node) == ["nvlink.crc_storm"]


def test_a_check_that_could_not_tell_stands_through_a_run_that_leaves_it_out(node):
    node.ends[1] = ("compute.fp64", driver_error(2))
    node.run()
    fix(node)
    gauges = cli("canary", "run", "--only", "memory", "--format", "prometheus").out
    assert 'id="compute.fp64"' in gauges


def test_a_container_outdates_no_slice_that_it_cannot_see(node):
    a, b = node.gpu.split(2)
    a.use(9000)
    first = aged(node.run())
    node.gpu.slices = [b]
    node.gpu.calls["MigDeviceHandleByIndex(0)"] = error(6)
    node.machine.write(".dockerenv", "")
    assert summarize([first, node.run().json]).code == 3


def test_a_report_that_only_lists_the_card_clears_nothing(node):
    id, first, _ = sram_not_root(node)
    later = node.check().json | {"not_checked": []}
    later["findings"] = [each for each in later["findings"] if each["subject"] != node.uuid]
    assert summarize([aged(first), later]).findings(id, "fail")


def test_a_slice_is_the_same_though_the_earlier_report_names_no_gpu(node):
    node.gpu.split(2)
    throttle(node)
    first = aged(node.run("--duration", 20))
    for gpu in first["data"]["gpus"]:
        del gpu["gpu_uuid"]
    fix(node)
    assert summarize([first, node.run().json]).findings("speed.clocks", "fail")


def test_one_line_names_an_uncleared_failure_before_other_gaps(node):
    rows_mig_on(node)
    line = cli("devices", "--check", "--nvml-only", "--format", "line").out
    assert "not checked: history.uncleared, " in line


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("how", ["container", "chosen", "chosen in the first release"])
def test_a_check_that_cannot_see_a_missing_gpu_does_not_clear_it(node, command, how):
    check = getattr(node, command)
    node.machine.plug("0000:70:06.0", module=None)
    first = aged(check())
    if how == "container":
        node.machine.write(".dockerenv", "")
        later = check().json
    else:
        later = (node.check("0", "1") if command == "check" else node.run("--gpu", "0")).json
    if how == "chosen in the first release":
        del later["data"]["whole_node"]
        later["data"].get("devices", [0]).pop()
    assert later["status"] == "pass"
    assert summarize([first, later]).findings("node.unbound", "fail")


def test_a_failure_that_no_check_can_see_any_more_can_be_acknowledged(node):
    rows_mig_on(node)
    assert [each["id"] for each in node.acknowledge(node.uuid).data["closed"]] == ["rows.failed"]
    assert standing(node) == []


def test_a_run_on_every_slice_clears_the_failure_of_one(node):
    slice_crash_then_other_slice(node)
    node.run()
    assert standing(node) == []


def test_an_unrelated_refusal_does_not_keep_a_failure_for_ever(node):
    node.gpu.calls["RemappedRows"] = error(4)
    node.gpu.change({"Temperature(0)": 95, "TemperatureV(0)": 95})
    assert node.check().code == 1
    node.gpu.change({"Temperature(0)": 40, "TemperatureV(0)": 40})
    later = node.check()
    assert [e for e in later.findings("temperature", "pass") if e["subject"] == node.uuid]
    assert standing(node) == []


def test_a_single_reading_clears_no_rising_counter_in_a_summary(node, monkeypatch):
    monkeypatch.delenv("CUDADIAG_STATE")
    node.gpu.fields[CRC] = lambda: int(time.monotonic() * 1e6)
    summary = summarize([aged(node.check("--watch", "0.3")), node.check().json])
    assert summary.findings("nvlink.crc_storm", "fail")


@pytest.mark.parametrize("fault", ["unbound", "xid"])
@pytest.mark.parametrize("gpus", [("--gpu", "0", "--gpu", "1"), "variable"])
def test_a_jobs_run_clears_no_failure_of_the_node(node, monkeypatch, fault, gpus):
    if fault == "unbound":
        node.machine.plug("0000:70:06.0", module=None)
    else:
        node.machine.log("NVRM: Xid (PCI:0000:70:06): 79, GPU has fallen off the bus.")
    first = node.run()
    assert first.code == 1
    if gpus == "variable":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(node.uuids))
    later = node.run(*(() if gpus == "variable" else gpus))
    summary = summarize([aged(first), later.json])
    assert summary.code == 1


def test_a_moved_card_keeps_its_burn_ins_failure():
    burn = report("a", "--duration", "20", change=throttle, age_s=900)
    quick = report("a", change=throttle, age_s=800)
    there = report("b", cards="a", age_s=60)
    assert verdicts(summarize([burn, there]))["b"] == "fail"
    assert verdicts(summarize([burn, quick, there]))["b"] == "fail"
