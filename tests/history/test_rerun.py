"""A healthy rerun clears a failure, in the history and in a summary alike."""

import pytest

from tests.devices.replay import error
from tests.devices.test_rules import FAULTS
from tests.fleet.reports import summarize
from tests.history.test_clearing import CRC, crash, fix, nvlink_errors, standing, throttle
from tests.history.test_unseen import FATAL, SRAM, aged, fabric_just_booted

STATES = [
    id
    for id, (changes, status, _) in FAULTS.items()
    if status == "fail" and id.startswith(("ecc", "rows", "recovery", "temperature"))
]


def assert_cleared(node, id, first, *later):
    assert first.findings(id, "fail")
    assert standing(node) == []
    reports = [aged(each, 900 - number) for number, each in enumerate((first, *later))]
    assert summarize(reports).findings(status="fail") == []


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("id", STATES)
def test_a_state_that_has_gone(node, id, command):
    check, healthy = getattr(node, command), (dict(node.gpu.calls), dict(node.gpu.fields))
    node.gpu.change(FAULTS[id][0])
    first = check()
    node.gpu.calls, node.gpu.fields = healthy
    assert_cleared(node, id, first, check())


def test_a_fabric_that_has_started(node):
    id, first, _ = fabric_just_booted(node)
    node.gpu.calls["GpuFabricInfoV"] = {"state": 3, "status": 0}
    assert_cleared(node, id, first, node.check())


@pytest.mark.parametrize(
    "options",
    [("--gpu", "1"), ("--shared",), ("--mma-sync",), ("--only", "compute", "--duration", 20)],
)
@pytest.mark.parametrize(
    ("fault", "id"),
    [(throttle, "speed.clocks"), (crash, "compute.fp64"), (nvlink_errors, "nvlink.crc_storm")],
)
def test_the_same_command_again(node, fault, id, options):
    fault(node)
    first = node.run(*options)
    fix(node)
    assert_cleared(node, id, first, node.run(*options))


def test_a_refused_counter_does_not_keep_the_failure_of_another(node):
    node.gpu.change({CRC: error(4), FATAL: 0})
    node.check()
    node.gpu.fields[FATAL] = 5
    assert_cleared(node, "pcie.fatal_errors", node.check(), node.check())


@pytest.mark.parametrize("was_split", [False, True])
def test_a_whole_run_after_a_change_of_mig_mode(node, was_split):
    whole = dict(node.gpu.calls)
    if was_split:
        node.gpu.split(2)
    crash(node)
    first = node.run()
    fix(node)
    node.gpu.calls, node.gpu.slices = whole, []
    if not was_split:
        node.gpu.split(2)
    later = node.run()
    assert_cleared(node, "compute.fp64", first, later)
    assert summarize([aged(first), later.json]).code == 0


def test_a_failure_that_only_warns_under_the_same_load(node):
    throttle(node)
    first = node.run()
    node.loads[1].update(clock_events={0x20: 33})
    later = node.run()
    assert_cleared(node, "speed.clocks", first, later)
    assert summarize([aged(first), later.json]).findings("speed.clocks", "warn")


def test_an_acknowledgement_of_a_gpu_that_runs_as_slices(node):
    node.gpu.split(2)
    node.gpu.calls["SramEccErrorStatus"] = SRAM
    first = node.run()
    node.gpu.calls["SramEccErrorStatus"] = error(4)
    assert summarize([aged(first), node.run().json]).code == 1
    node.acknowledge(node.uuid)
    assert_cleared(node, "ecc.sram_threshold", first, node.run())


def test_a_state_of_a_split_gpu_by_a_run_on_chosen_gpus(node):
    node.gpu.split(2)
    node.gpu.fields[230] = 4
    first = node.run("--gpu", "1")
    node.gpu.fields[230] = 0
    assert_cleared(node, "recovery.reset", first, node.run("--gpu", "1"))


def test_a_container_that_lists_the_lost_gpu_again(node):
    node.gpu.lose()
    first = node.check()
    node.gpu.opening = None
    node.machine.write(".dockerenv", "")
    assert_cleared(node, "gpu.lost", first, node.check())


def test_a_container_whose_log_has_no_switch_error_any_more(node):
    node.machine.log("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 12")
    first = node.check()
    node.reboot()
    node.machine.write(".dockerenv", "")
    assert_cleared(node, "sxid.20034", first, node.check())


def test_a_gap_that_the_failing_run_had_too(node):
    node.gpu.change({"SramEccErrorStatus": error(4), "TotalEccErrors(1,0)": 0})
    node.during(1, {"TotalEccErrors(1,0)": 1})
    first = node.run()
    fix(node)
    node.gpu.change({"TotalEccErrors(1,0)": 0})
    assert_cleared(node, "memory.ecc", first, node.run())


def test_a_new_card_that_lacks_the_signal_of_the_old_ones_failure(node):
    node.gpu.calls["SramEccErrorStatus"] = SRAM
    first = aged(node.check())
    node.gpu.change({"SramEccErrorStatus": error(3), "UUID": f"{node.uuid[:-4]}ffff"})
    assert summarize([first, node.check().json]).code == 0


def test_a_whole_check_though_a_containers_came_after_it(node):
    node.machine.plug("0000:70:06.0", module=None)
    first = aged(node.check())
    node.machine.plug("0000:70:06.0", module="vfio-pci")
    whole = aged(node.check(), 800)
    node.machine.write(".dockerenv", "")
    assert summarize([first, whole, node.check().json]).code == 0
