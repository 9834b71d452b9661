"""What --write-baseline learns from a fleet, and where it writes it."""

import json
import tomllib

import pytest

from tests.canary_run.replay import Node, left_out, verdict
from tests.fleet.reports import fleet, report, save, slowed, summarize, wrong
from tests.running import DATA, cli


@pytest.fixture
def path(tmp_path):
    return tmp_path / "baseline.toml"


def learnt(path, reports, *arguments):
    summary = summarize(reports, "--write-baseline", path, *arguments)
    (model,) = tomllib.loads(path.read_text())["model"]
    return model, summary


def bf16(speeds):
    return speeds["rates"]["compute.bf16"]


def hosts(count, *arguments, prefix="x", **options):
    return [report(f"{prefix}{number}", *arguments, **options) for number in range(count)]


def everywhere(**answers):
    def change(node):
        for gpu in node.machine.gpus:
            gpu.change(answers)

    return change


def capped(node):
    everywhere(EnforcedPowerLimit=500_000)(node)
    for index in range(len(node.results)):
        node.slow_down(index, "compute.bf16", 0.6)


def locked(node):
    for load in node.loads:
        load.update(clock_events={0x2: 33}, highest_sm_clock_mhz=1410)


def linked(node):
    for gpu in node.machine.gpus:
        gpu.link(18)


def capped_and_shared(node):
    capped(node)
    for load in node.loads:
        load.update(most_processes=2)


reflashed = everywhere(VbiosVersion="96.00.74.00.01")


def test_it_learns_the_build_and_the_speeds_with_their_scatter(path):
    model, summary = learnt(path, fleet(100, spread=0.02))
    (speeds,) = model.pop("speeds")
    assert model == {
        "name": "NVIDIA H100 80GB HBM3",
        "gpus": [2],
        "nvlinks": [0],
        "pcie_generation": [5],
        "pcie_width": [16],
        "power_limit_w": [700],
        "vbios": ["96.00.DA.00.0C"],
        "driver": ["580.178.04"],
    }
    assert (speeds["level"], speeds["pci_device_id"], speeds["sm_total"]) == ("quick", 0x2330, 132)
    assert bf16(speeds) == {"median": pytest.approx(926, 0.01), "sigma": pytest.approx(18.5, 0.2)}
    assert (summary.code, summary.data["baseline"]["models"][0]["hosts"]) == (0, 100)


@pytest.mark.parametrize("command", ["canary run", "devices --check"])
def test_either_kind_of_report_gives_the_build(path, command):
    model, _ = learnt(path, hosts(2, change=linked, command=command))
    assert (model["nvlinks"], model["pcie_width"], model["power_limit_w"]) == ([18], [16], [700])
    assert ("speeds" in model) == (command == "canary run")


def test_a_few_bad_hosts_do_not_drag_it_and_are_named(path):
    reports = list(fleet(20))
    reports[:3] = [slowed(slowed(each, 0, 0.8), 1, 0.8) for each in reports[:3]]
    odd = [
        *hosts(2, prefix="cap", change=capped),
        report("lock", change=locked),
        report("short", gpus=1),
        report("old", change=reflashed),
    ]
    model, summary = learnt(path, reports + odd)
    assert (model["gpus"], model["power_limit_w"], len(model["vbios"])) == ([2], [700], 1)
    assert "locked_clock_mhz" not in model
    (speeds,) = model["speeds"]
    assert bf16(speeds)["median"] == pytest.approx(926, 0.01) and bf16(speeds)["sigma"] < 15
    named = {each["subject"] for each in summary.findings("fleet.rare", "warn")}
    assert named == {"cap[0-1]", "lock", "short", "old"}
    assert "# Left out as rare: 500, on cap[0-1]." in path.read_text()


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ((), {"change": wrong}),
        ((), {"age_s": 90_000}),
        (("--inject", "compute.bf16"), {}),
        (("--shared",), {}),
        (("--mma-sync",), {}),
        (("--only", "compute"), {}),
        ((), {"change": capped_and_shared}),
    ],
)
def test_runs_that_do_not_compare_give_no_speeds_however_many(path, arguments, options):
    spoilt = [slowed(slowed(e, 0, 0.5), 1, 0.5) for e in hosts(5, *arguments, **options)]
    model, _ = learnt(path, [*hosts(2, prefix="good"), *spoilt])
    (speeds,) = model["speeds"]
    assert bf16(speeds)["median"] == 925.64


def test_levels_versions_and_limits_are_not_mixed(path):
    later = slowed(report("later", gpus=1), 0, 2)
    later["environment"]["cudadiag"] = "0.3.0"
    full = slowed(report("both", "--level", "full", gpus=1, age_s=600), 0, 0.9)
    reports = [report("both", gpus=1), full, later, *hosts(2, gpus=1, change=capped)]
    model, _ = learnt(path, reports)
    medians = {
        (each["level"], each["cudadiag"] == "0.3.0", each["power_limit_w"]): bf16(each)["median"]
        for each in model["speeds"]
    }
    shares = {key: round(median / 925.64, 2) for key, median in medians.items()}
    assert shares == {
        ("quick", False, 700): 1,
        ("quick", False, 500): 0.6,
        ("quick", True, 700): 2,
        ("full", False, 700): 0.9,
    }


def test_the_first_releases_reports_give_no_speeds(path):
    arguments = ("--max-age", "none", "--write-baseline", path)
    cli("canary", "summarize", DATA / "fleet/cases/quick-passed.json.gz", *arguments)
    (model,) = tomllib.loads(path.read_text())["model"]
    assert ("speeds" in model, model["pcie_width"]) == (False, [16])


@pytest.mark.parametrize(("usual", "others"), [(1, 0), (1, 1), (7, 3)])
@pytest.mark.parametrize(
    "other", [{"gpus": 4}, {"change": reflashed}, {"change": capped}, {"change": locked}]
)
def test_a_small_or_split_fleet_passes_its_own_baseline(
    path, monkeypatch, tmp_path, usual, others, other
):
    learnt(path, [*hosts(usual), *hosts(others, prefix="y", **other)])
    for number, kind in enumerate([{}, other][: 1 + bool(others)]):
        (folder := tmp_path / str(number)).mkdir()
        node = Node(monkeypatch, folder, kind.get("gpus", 2))
        kind.get("change", bool)(node)
        result = node.run("--baseline", path, "--strict")
        assert (result.code, result.findings(status="warn")) == (0, [])
        assert {each["status"] for each in result.findings("speed.baseline")} == {"pass"}
        assert {"speed", "speed.baseline"}.isdisjoint(left_out(result))


def test_two_drivers_are_both_accepted(path):
    reports = list(fleet(9))
    reports[0]["environment"]["driver"] = "570.86.15"
    assert learnt(path, reports)[0]["driver"] == ["580.178.04", "570.86.15"]


def test_a_rare_count_is_accepted_where_expect_gpus_confirms_it(path):
    assert learnt(path, [*fleet(20), report("one", "--expect-gpus", "1", gpus=1)])[0]["gpus"] == [
        2,
        1,
    ]


def test_one_card_does_not_set_a_tight_bound_for_the_next(path, monkeypatch, tmp_path):
    learnt(path, hosts(1, gpus=1))
    node = Node(monkeypatch, tmp_path)
    node.slow_down(0, "compute.bf16", 0.9)
    assert verdict(node.run("--baseline", path), "speed.baseline") == ("pass", 0)
    node.slow_down(0, "compute.bf16", 0.9)
    assert verdict(node.run("--baseline", path), "speed.baseline") == ("warn", 0)


def test_each_model_of_a_mixed_host_is_counted_by_itself(path):
    def mixed(node):
        node.machine.gpus[2].become("NVIDIA H200", (9, 0), 0x2335, 9)
        node.slow_down(2, "memory.device", 1.4)

    summarize([report("n1", gpus=3, change=mixed)], "--write-baseline", path)
    counts = {each["name"]: each["gpus"] for each in tomllib.loads(path.read_text())["model"]}
    assert counts == {"NVIDIA H100 80GB HBM3": [2], "NVIDIA H200": [1]}


def test_a_reports_text_stays_text(path):
    name, reports = 'a"\n[[model]]\\ \x7f\u00e9', hosts(12, gpus=1)
    for each in reports:
        each["data"]["gpus"][0]["name"] = name
    reports[0]["data"]["gpus"][0]["vbios"] = "1\ngpus = 9"
    model, _ = learnt(path, reports)
    assert (model["name"], model["gpus"]) == (name, [1])


def test_it_is_written_twice_among_the_reports(tmp_path):
    folder = save(tmp_path / "reports", fleet(2))
    path = folder / "baseline.toml"
    for inputs in ([folder], [folder], [*folder.iterdir(), path]):
        result = cli("canary", "summarize", *inputs, "--write-baseline", path)
        assert (result.code, result.err) == (0, "")
        assert "Baseline written" in result.out
    save(folder, hosts(1))
    cli("canary", "summarize", folder, "--write-baseline", path)
    assert "Learnt from 3 hosts" in path.read_text()


def test_it_replaces_no_input_no_edit_and_no_other_file(tmp_path, path):
    learnt(path, fleet(2))
    path.write_text(path.read_text().replace("[700]", "[500]"))
    (policy := tmp_path / "policy.toml").write_text("[rules]\n")
    (log := tmp_path / "reports.txt").write_text(json.dumps(report("n1")))
    folder = save(tmp_path / "reports", hosts(1))
    (marked := tmp_path / "marked.toml").write_text(path.read_text(), "utf-8-sig")
    (notes := tmp_path / "notes").write_text("to do\n")
    for target in (path, marked, notes, policy, log, folder / "x0.json"):
        before = target.read_bytes()
        result = cli("canary", "summarize", log, folder, "--write-baseline", target)
        assert (result.code, target.read_bytes()) == (2, before)


@pytest.mark.parametrize("name", ["-", "", "baseline.json", "missing/baseline.toml", "."])
def test_a_place_that_will_not_do_is_an_error(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    assert summarize(fleet(1), "--write-baseline", name).code == 2
    assert list(tmp_path.iterdir()) == []


def test_with_no_fit_host_the_old_file_and_the_summary_stand(path):
    learnt(path, fleet(2))
    before = path.read_bytes()
    summary = summarize([report("n1", change=wrong)], "--write-baseline", path)
    assert (summary.code, summary.data["hostlists"]["drain"]) == (1, "n1")
    assert "no host is fit" in summary.err and path.read_bytes() == before


def test_only_a_run_with_a_baseline_clears_what_one_found(path):
    learnt(path, hosts(1, change=linked))
    failed = report("n1", "--baseline", str(path), age_s=600)
    assert summarize([failed, report("n1")]).code == 1
    assert summarize([failed, report("n1", "--baseline", str(path), change=linked)]).code == 0
