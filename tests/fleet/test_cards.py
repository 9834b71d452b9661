"""A summary keeps a card's failures, and holds each host to a whole run and to its like."""

import json

import pytest

from cudadiag.backend.canary.fleet import clearing
from tests.canary_run.replay import driver_error
from tests.fleet.reports import (
    busy,
    fleet,
    remap,
    report,
    save,
    slowed,
    stamp,
    summarize,
    uuid,
    verdicts,
    wrong,
)
from tests.running import DATA, cli

DAY_S = 86_400
PASSIVE = {"command": "devices --check --nvml-only"}


@pytest.mark.parametrize(
    ("names", "status", "id"),
    [
        (["quick-passed.json"], "pass", "fleet.fit"),
        (["burn-in-failed.json", "quick-passed.json"], "fail", "compute.bf16"),
        (["quick-passed.json", "one-check.json"], "unknown", "report.partial"),
        (["quick-passed.json", "power-capped.json"], "warn", "fleet.limited"),
        (["quick-passed.json", "seven-gpus.json"], "warn", "fleet.count"),
        (["reports-array-cut.json"], "unknown", "report.damaged"),
        (["report-then-latin1.out"], "fail", "compute.bf16"),
    ],
)
def test_reports_of_the_first_release(names, status, id):
    paths = [DATA / "fleet" / "cases" / f"{name}.gz" for name in names]
    summary = cli("canary", "summarize", *paths, "--max-age", "none", "--json")
    assert summary.json["status"] == status and summary.findings(id, status)


def test_an_old_wrong_result_fails_a_card_that_is_still_in_place():
    summary = summarize([report("n1", change=wrong, age_s=9 * DAY_S), report("n1")])
    assert summary.data["hostlists"]["drain"] == "n1"
    assert "acknowledge" in summary.findings("compute.bf16")[0]["remedy"]


def test_a_card_that_only_changed_slots_is_not_replaced():
    later = report("n1")
    first, second = later["data"]["gpus"]
    first["pci_bus_id"], second["pci_bus_id"] = second["pci_bus_id"], first["pci_bus_id"]
    assert verdicts(summarize([report("n1", change=wrong, age_s=999), later])) == {"n1": "fail"}


def test_a_wrong_result_follows_its_card(tmp_path):
    failed = report("n1", change=wrong, age_s=9 * DAY_S)
    today = [report("n1", cards="spares"), report("n2", cards="n1")]
    for summary in (
        summarize([failed, *today]),
        summarize(today, "--against", save(tmp_path, [failed])),
    ):
        assert verdicts(summary) == {"n1": "pass", "n2": "fail"}
        assert summary.findings("compute.bf16")[0]["summary"].startswith("failed in n1: wrong")


def test_a_host_that_the_card_had_left_is_not_drained():
    reports = [report("n1", age_s=999), report("n2", cards="n1", change=wrong)]
    assert verdicts(summarize(reports)) == {"n1": "pass", "n2": "fail"}


def test_another_failure_follows_its_card_until_a_run_looks_again():
    failed = report("n1", change=remap, age_s=999)
    assert verdicts(summarize([failed, report("n2", cards="n1")]))["n2"] == "pass"
    assert verdicts(summarize([failed, report("n2", cards="n1", **PASSIVE)]))["n2"] == "fail"


def acknowledged(document, gpu_uuid, age_s, closed):
    evidence = {"time": stamp(age_s), "closed": closed}
    finding = {"id": "history.acknowledged", "status": "info", "subject": gpu_uuid}
    return document | {"findings": [*document["findings"], finding | {"evidence": evidence}]}


@pytest.mark.parametrize(
    ("gpu", "age_s", "closed", "verdict"),
    [
        (1, 500, ["compute.bf16"], "pass"),
        (1, 500, [], "pass"),
        (1, 500, ["xid.79"], "fail"),
        (1, 2000, ["compute.bf16"], "fail"),
        (0, 500, ["compute.bf16"], "fail"),
    ],
)
def test_only_a_later_acknowledgement_of_that_fault_clears_it(gpu, age_s, closed, verdict):
    failed = report("n1", change=wrong, age_s=1000)
    later = acknowledged(report("n1"), uuid(failed, gpu), age_s, closed)
    assert verdicts(summarize([failed, later])) == {"n1": verdict}


@pytest.mark.parametrize(
    "line",
    [
        "NVRM: Xid (PCI:0000:10:06): 119, pid=1, name=x, Timeout",
        "nvidia 0000:10:06.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Inaccessible",
    ],
)
def test_a_run_that_read_no_log_clears_no_fault_of_the_log(line):
    def xid(node):
        node.machine.log(line)

    def no_log(node):
        (node.machine.root / "dev/kmsg").unlink()

    failed = report("n1", change=xid, age_s=999)
    assert verdicts(summarize([failed, report("n1")])) == {"n1": "pass"}
    assert verdicts(summarize([failed, report("n1", change=no_log)])) == {"n1": "fail"}
    blind = summarize([report("n1", change=no_log), report("n2")]).json["not_checked"]
    assert ("xid.log", "n1") in [(each["id"], each["subject"]) for each in blind]


def test_a_gpu_that_was_counted_or_listed_needs_a_run_of_its_own():
    one = report("n1", "--gpu", "0", "--expect-gpus", "2")
    (finding,) = summarize([one]).findings("report.partial", "unknown")
    assert finding["summary"] == "no whole run on 1 of its 2 GPUs"
    assert verdicts(summarize([one, report("n1", "--gpu", "1")])) == {"n1": "pass"}
    listed = report("n1", **PASSIVE)
    assert verdicts(summarize([report("n1", "--gpu", "0"), listed])) == {"n1": "unknown"}
    new_cards = report("n1", cards="spares", **PASSIVE)
    assert verdicts(summarize([report("n1", age_s=999), new_cards])) == {"n1": "unknown"}


def test_a_run_that_could_not_tell_does_not_count_as_a_whole_one():
    def broken(node):
        node.ends[1] = ("compute.fp64", driver_error(2))

    reports = [report("n1", change=broken, age_s=999), report("n1", "--only", "compute")]
    assert reports[0]["status"] == "unknown"
    (finding,) = summarize(reports).findings("report.partial", "unknown")
    assert finding["summary"].startswith("no whole run on 1 of its 2 GPUs")


def test_an_old_failure_that_nothing_has_cleared_is_unknown():
    reports = [report("n1", change=remap, age_s=30 * DAY_S), report("n1", "--gpu", "0", **PASSIVE)]
    found = summarize(reports).findings(status="unknown")
    assert any("has not been cleared" in each["summary"] for each in found)


def test_a_warning_beside_a_failure_stays_a_warning():
    def both(node):
        remap(node)
        capped(node)

    stored = report("n1", change=both)
    warned = {each["id"] for each in stored["findings"] if each["status"] == "warn"}
    failed = {each["id"] for each in summarize([stored]).findings(status="fail")}
    assert warned and "rows.pending" in failed and not warned & failed


def test_runs_of_some_checks_add_up_to_a_whole_one():
    first = report("n1", "--only", "compute")
    (finding,) = summarize([first]).findings("report.partial", "unknown")
    assert "--only left out" in finding["summary"]
    rest = report("n1", "--only", ",".join(first["data"]["left_out"]))
    assert verdicts(summarize([first, rest])) == {"n1": "pass"}
    assert verdicts(summarize([report("n1", "--gpu", "0")])) == {"n1": "unknown"}


def capped(node):
    for gpu in node.machine.gpus:
        gpu.calls["EnforcedPowerLimit"] = 400_000


def locked(node):
    node.loads[1] |= {"clock_events": {2: 33}, "highest_sm_clock_mhz": 1500}


@pytest.mark.parametrize("change", [capped, locked])
def test_a_limit_shows_even_where_it_costs_no_speed(change):
    summary = summarize([*fleet(4), report("odd", change=change)])
    assert [each["subject"] for each in summary.findings("fleet.limited", "warn")] == ["odd"]


@pytest.mark.parametrize("option", ["--shared", "--mma-sync"])
def test_a_run_that_asked_to_be_slow_is_not_called_held_back(option):
    summary = summarize([*fleet(4), slowed(report("odd", option), 0, 0.5)])
    assert summary.json["status"] == "pass"


def test_passive_reports_alone_pass_and_say_what_they_leave_out():
    passive = [report(host, **PASSIVE) for host in ("n1", "n2")]
    summary = summarize(passive)
    assert summary.code == 0 and "canary.run" in [e["id"] for e in summary.json["not_checked"]]
    assert summarize([*passive, report("n1")]).data["hostlists"]["unknown"] == "n2"


def test_fewer_gpus_than_its_like_warn_unless_the_site_expects_that():
    others = [report("n1", gpus=3), report("n2", gpus=3), report("n3", gpus=4)]
    (finding,) = summarize([*others, report("n4")]).findings("fleet.count", "warn")
    assert finding["subject"] == "n4"
    assert summarize([*others, report("n4", "--expect-gpus", "2")]).json["status"] == "pass"


def held_back(document, share, **limits):
    for number, gpu in enumerate(document["data"]["gpus"]):
        gpu |= {"rates_comparable": False, "power_capped": True, **limits}
        document = slowed(document, number, share) | {"data": document["data"]}
    return document


def test_five_odd_nodes_among_250():
    reports = list(fleet(250, gpus=8))
    reports[10] = slowed(reports[10], 3, 0.88)
    reports[20] = slowed(reports[20], 0, 0.93)
    reports[30] = slowed(reports[30], 5, 0.7)
    reports[30]["data"]["gpus"][5] |= {"rates_comparable": False, "clocks_locked": True}
    reports[40] = held_back(reports[40], 0.8, power_limit_w=400)
    for gpu in range(8):
        reports[50] = slowed(reports[50], gpu, 0.25, "transfer.host")
    summary = summarize(reports)
    assert {each["id"]: each["evidence"]["hosts"] for each in summary.findings(status="warn")} == {
        "fleet.slow": "n[0011,0021,0051]",
        "fleet.limited": "n[0031,0041]",
    }


def test_a_fleet_that_is_capped_throughout_is_compared_among_itself():
    reports = [held_back(each, 0.8, power_limit_w=500) for each in fleet(10)]
    reports += [report("free1"), report("free2")]
    assert summarize(reports).json["status"] == "pass"
    reports[3] = slowed(reports[3], 0, 0.85)
    assert summarize(reports).data["hostlists"]["slow"] == "n0004"


def test_speeds_of_two_versions_are_not_compared(tmp_path):
    reports = list(fleet(10))
    earlier = save(tmp_path, reports)
    reports[0] = slowed(reports[0], 0, 0.6) | {"environment": {"cudadiag": "9.0.0"}}
    summary = summarize(reports, "--against", earlier)
    assert (summary.json["status"], summary.json["not_checked"][-1]["subject"]) == ("pass", "n0001")


def test_the_work_does_not_grow_with_the_square_of_a_hosts_cards(monkeypatch):
    looks = []
    monkeypatch.setattr(clearing, "_clears", lambda *arguments: looks.append(1))
    first = report("n1", gpus=2, change=remap)
    text = json.dumps(first)
    reports = [
        json.loads(text.replace("6f-4a70", f"6f-{n:04}")) | {"time": stamp(n)} for n in range(200)
    ]
    assert summarize(reports).data["gpus"] == 2
    assert 199 <= len(looks) < 1000


def overheated(node):
    node.loads[1].update(clock_events={0x48: 33})


def crawling(node):
    node.slow_down(1, "compute.bf16", 0.3)


@pytest.mark.parametrize("fault", [overheated, crawling])
@pytest.mark.parametrize(
    ("arguments", "cards", "verdict"),
    [
        ((), "n1", "fail"),
        (("--duration", "2"), "n1", "fail"),
        (("--duration", "5", "--only", "memory"), "n1", "fail"),
        (("--duration", "5"), "n1", "pass"),
        ((), "new", "pass"),
    ],
)
def test_what_a_burn_in_found_needs_as_heavy_a_load_or_another_card(
    fault, arguments, cards, verdict
):
    burn_in = report("n1", "--duration", "5", change=fault, age_s=600)
    summary = summarize([burn_in, report("n1", *arguments, cards=cards)])
    assert verdicts(summary) == {"n1": verdict}
    assert all("--duration 5" in each["remedy"] for each in summary.findings(status="fail"))


@pytest.mark.parametrize(
    ("first", "later", "slow"),
    [
        (("--duration", "5"), (), "n0"),
        (("--duration", "5"), ("--duration", "5"), ""),
        ((), ("--only", "memory"), "n0"),
        ((), ("--only", "compute"), ""),
    ],
)
def test_only_the_same_check_in_the_same_kind_of_run_clears_a_slow_gpu(first, later, slow):
    reports = [report(f"n{number}", *first, age_s=600) for number in range(4)]
    reports[0] = slowed(reports[0], 0, 0.85, "compute.bf16")
    summary = summarize([*reports, *(report(f"n{number}", *later) for number in range(4))])
    assert (summary.data["hostlists"]["slow"], summary.data["gpus_compared"]) == (slow, 8)


def with_a_cap(node):
    for gpu in node.machine.gpus:
        gpu.calls["EnforcedPowerLimit"] = 500_000


@pytest.mark.parametrize("command", ["canary run", "devices --check"])
def test_a_cap_that_only_a_passive_report_saw_shows(command):
    reports = [report(f"n{number}", command=command, age_s=600) for number in range(3)]
    summary = summarize([*reports, report("n0", command="devices --check", change=with_a_cap)])
    assert [each["subject"] for each in summary.findings("fleet.limited")] == ["n0"]


def in_a_job(node):
    node.machine._patch.setenv("CUDA_VISIBLE_DEVICES", "0")


@pytest.mark.parametrize("command", ["canary run", "devices --check"])
@pytest.mark.parametrize(
    ("arguments", "change", "verdict"),
    [((), None, "warn"), (("--expect-gpus", "1"), None, "pass"), ((), in_a_job, "pass")],
)
def test_a_gpu_that_has_gone_since_the_hosts_last_report_shows(command, arguments, change, verdict):
    later = report("n1", *arguments, gpus=1, change=change, command=command)
    assert verdicts(summarize([report("n1", age_s=600), later])) == {"n1": verdict}


def test_a_run_that_made_no_copy_clears_no_slow_link():
    def slow_link(node):
        node.results[1]["transfer.host"].detail.link.readings.pcie_generation = 1

    failed = report("n1", change=slow_link, age_s=999)
    assert summarize([failed, report("n1", "--only", "compute")]).findings("transfer.link", "fail")
    assert verdicts(summarize([failed, report("n1")])) == {"n1": "pass"}


@pytest.mark.parametrize("age_s", [999, 9 * DAY_S])
def test_no_pass_clears_wrong_copies_for_which_the_host_was_blamed(age_s):
    def wrong_copies(node):
        node.spoil(0, "transfer.host")
        node.spoil(1, "transfer.host")

    summary = summarize([report("n1", change=wrong_copies, age_s=age_s), report("n1")])
    assert "No later pass" in summary.findings("transfer.host", "fail")[0]["remedy"]


def test_a_run_that_finds_the_same_or_could_not_tell_clears_nothing():
    def switch(node):
        node.machine.log("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 12")

    later = report("n1", change=busy)
    assert summarize([report("n1", change=switch, age_s=999), later]).findings("sxid.20034", "fail")


def test_a_check_that_broke_off_is_cleared_only_by_its_own_pass():
    def crash(node):
        node.ends[1] = ("compute.fp64", driver_error(214))

    failed = report("n1", change=crash, age_s=999)
    for only, stands in (("memory", True), ("compute.fp64", False)):
        summary = summarize([failed, report("n1", "--only", only)])
        assert bool(summary.findings("compute.fp64", "fail")) is stands


def test_a_report_without_a_time_clears_nothing():
    undated = report("n1")
    del undated["time"]
    assert verdicts(summarize([report("n1", change=remap, age_s=999), undated])) == {"n1": "fail"}


def test_a_host_under_mig_needs_a_run_on_every_slice_that_it_lists():
    def split(node):
        node.machine.gpus[1].split(2)

    whole, passive = report("n1", change=split), report("n1", change=split, **PASSIVE)
    assert verdicts(summarize([whole, passive])) == {"n1": "pass"}
    partial = report("n1", "--only", "memory", change=split)
    assert summarize([report("n1", "--gpu", "0", change=split), partial]).findings("report.partial")


def test_a_passive_report_or_a_shared_run_hides_no_slow_gpu():
    slow = slowed(report("odd", age_s=999), 1, 0.85)
    for later in (report("odd", **PASSIVE), report("odd", "--shared")):
        assert summarize([*fleet(4), slow, later]).data["hostlists"]["slow"] == "odd"
