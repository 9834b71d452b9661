"""What clears a problem that needs no acknowledgement, and what does not."""

import pytest

from tests.canary_run.replay import driver_error
from tests.canary_run.test_burn_in import BURN, timeline
from tests.devices.replay import error
from tests.fleet.reports import stamp, summarize
from tests.history.test_faults import CRC
from tests.running import cli

FULL = ("--level", "full")


def test_the_history_warns_of_a_failure_until_a_whole_run_has_cleared_it(node):
    node.loads[1].update(clock_events={0x48: 33})
    assert node.run().code == 1
    node.loads[1].update(clock_events={0: 33})
    assert (node.check().code, node.run("--only", "memory.shared").code) == (0, 0)
    (finding,) = node.history().findings(status="warn")
    assert (finding["id"], finding["evidence"]["fault"]) == ("history.uncleared", "speed.clocks")
    node.run()
    assert node.history().json["status"] == "pass"


def test_a_run_that_could_not_tell_clears_nothing(node):
    crash(node)
    node.run()
    fix(node)
    node.results[1]["compute.fp64"].covered["vote"].remove(40)
    assert node.run().code == 3
    assert standing(node) == ["compute.fp64"]


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_reading_that_is_refused_clears_nothing(node, command):
    check, healthy = getattr(node, command), node.gpu.calls["RemappedRows"]
    node.gpu.calls["RemappedRows"] = [0, 1, 1, 0]
    assert check().code == 1
    node.gpu.calls["RemappedRows"] = error(999)
    assert (check().code, standing(node)) == (3, ["rows.pending"])
    node.gpu.calls["RemappedRows"] = healthy
    assert (check().code, standing(node)) == (0, [])


def test_a_run_that_could_not_tell_does_not_count_as_a_test(node):
    node.results[1]["compute.fp64"].covered["vote"].remove(40)
    assert node.run().code == 3
    assert [bool(each["last_tested"]) for each in node.history().data["gpus"]] == [True, False]


def test_a_run_that_only_warns_is_on_record_as_passed(node):
    node.timelines[1] = timeline(power_w=400)
    assert node.run(*BURN).json["status"] == "warn"
    assert "passed" in [each["kind"] for each in node.history("1").data["gpus"][0]["events"]]


def test_only_a_burn_in_clears_what_only_a_burn_in_sees(node):
    def cleared():
        events = node.history("1").data["gpus"][0]["events"]
        return [each["id"] for each in events if each["kind"] == "cleared"]

    node.timelines[1] = timeline(power_w=400)
    node.run(*BURN)
    del node.timelines[1]
    node.run()
    assert cleared() == []
    node.timelines[1] = timeline()
    node.run(*BURN)
    assert cleared() == ["burn.power"]


def standing(node):
    return [each["evidence"]["fault"] for each in node.history().findings("history.uncleared")]


def throttle(node):
    node.loads[1].update(clock_events={0x48: 33})


def crash(node):
    node.ends[1] = ("compute.fp64", driver_error(214))


def nvlink_errors(node):
    node.gpu.fields[CRC] = 0
    node.during(1, {CRC: 10**6})


def overheat(node):
    node.during(1, {"Temperature(0)": 95, "TemperatureV(0)": 95})


def fix(node):
    node.loads[1].update(clock_events={0: 33})
    node.ends, node.changes[1] = {}, {}


@pytest.mark.parametrize(
    ("fault", "id"),
    [
        (throttle, "speed.clocks"),
        (crash, "compute.fp64"),
        (nvlink_errors, "nvlink.crc_storm"),
        (overheat, "temperature.slowdown"),
    ],
)
def test_no_lighter_check_clears_a_burn_ins_failure_in_the_history_or_a_summary(node, fault, id):
    fault(node)
    reports = [node.run("--duration", 20).json | {"time": stamp(900)}]
    fix(node)
    for lighter in (node.check(), node.run(), node.run(*FULL), node.run("--duration", 19)):
        assert (lighter.code, standing(node)) == (0, [id])
        assert id in "".join(each["reason"] for each in lighter.json["not_checked"])
        reports.append(lighter.json)
    assert "--duration 20" in node.history().findings("history.uncleared")[0]["remedy"]
    assert summarize(reports).findings(id, "fail")
    reports.append(node.run("--duration", 20).json)
    assert (standing(node), summarize(reports).code) == ([], 0)


def test_a_quick_run_clears_no_failure_of_the_full_level(node):
    throttle(node)
    reports = [node.run(*FULL).json | {"time": stamp(900)}]
    fix(node)
    reports.append(node.run().json)
    assert (standing(node), summarize(reports).code) == (["speed.clocks"], 1)
    reports.append(node.run(*FULL).json)
    assert (standing(node), summarize(reports).code) == ([], 0)


@pytest.mark.parametrize("event", [0x48, 0x20])
def test_a_lighter_run_that_finds_it_too_does_not_lower_the_bar(node, event):
    throttle(node)
    node.run(*BURN)
    node.loads[1].update(clock_events={event: 33})
    node.run()
    fix(node)
    node.run()
    assert standing(node) == ["speed.clocks"]


def test_an_acknowledgement_closes_what_only_a_burn_in_would(node):
    overheat(node)
    node.run(*BURN)
    assert [each["id"] for each in node.acknowledge().data["closed"]] == ["temperature.slowdown"]
    assert standing(node) == []


@pytest.mark.parametrize(
    ("id", "blind"), [("speed.floor", ("--shared",)), ("speed.gpu", ("--gpu", "1"))]
)
def test_a_run_that_compares_no_speeds_clears_no_slow_card(node, id, blind):
    node.slow_down(1, "compute.bf16", 0.1)
    reports = [node.run().json | {"time": stamp(900)}]
    node.slow_down(1, "compute.bf16", 10)
    reports.append(node.run(*blind).json)
    assert id in standing(node) and summarize(reports).findings(id, "fail")
    reports.append(node.run().json)
    assert (standing(node), summarize(reports).code) == ([], 0)


def test_only_a_check_with_a_baseline_clears_what_one_found(node, tmp_path):
    def check(links):
        text = f'format = 1\n[[model]]\nname = "H100 80GB HBM3"\nnvlinks = {links}\n'
        (tmp_path / "baseline.toml").write_text(text)
        return node.check("1", "--baseline", tmp_path / "baseline.toml").code

    assert (check(18), node.check().code, standing(node)) == (1, 0, ["baseline.nvlinks"])
    assert (check(0), standing(node)) == (0, [])


def test_a_crash_stands_until_a_run_has_passed_that_check(node):
    crash(node)
    node.run()
    fix(node)
    node.check(), node.run("--only", "memory")
    assert standing(node) == ["compute.fp64"]
    node.run("--only", "compute.fp64")
    assert standing(node) == []


def test_a_whole_run_clears_what_has_no_pass_of_its_own(node):
    def problems():
        return "cudadiag_gpu_problems{" in cli("devices", "--check", "--format", "prometheus").out

    node.gpu.use(30_000)
    node.run()
    node.gpu.use(0)
    assert problems() and "history.uncleared" not in str(node.check().json["not_checked"])
    assert standing(node) == []
    node.run()
    assert not problems()


def test_a_check_that_reads_no_log_or_no_card_clears_nothing(node):
    node.machine.log("nvidia 0000:10:06.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=x")
    node.gpu.calls["RemappedRows"] = [0, 1, 1, 0]
    node.check()
    node.gpu.calls["RemappedRows"] = [0, 1, 0, 0]
    node.gpu.lose()
    (node.machine.root / "dev/kmsg").unlink()
    node.check()
    assert sorted(standing(node)) == ["gpu.lost", "log.pcie_fatal", "rows.pending"]
    node.gpu.opening = None
    node.check()
    assert standing(node) == ["log.pcie_fatal"]
    node.reboot()
    node.check()
    assert standing(node) == []


def test_a_failure_is_an_event_only_when_it_begins_or_changes(node):
    for temperature_c in (88, 88, 95, 95, 40, 95):
        node.gpu.change({"Temperature(0)": temperature_c, "TemperatureV(0)": temperature_c})
        result = node.check()
    events = node.history("1").data["gpus"][0]["events"]
    assert [each["status"] for each in events if each["kind"] == "found"] == [
        "warn",
        "fail",
        "fail",
    ]
    assert result.findings(status="fail")[0]["action"] == "configure", "no reset cures heat"
