"""Replays what the probes recorded on an H100. A fault is a recording with one stated change."""

import dataclasses
import random
from types import SimpleNamespace

import pytest

from cudadiag import views
from cudadiag.backend.devices.selection import session
from cudadiag.backend.graph import commands
from cudadiag.backend.graph.edge_data import DEFAULT, LAUNCH_ORDER, LEGAL
from cudadiag.backend.graph.formats.reading import read_graph
from cudadiag.backend.graph.model import Edge, Node
from cudadiag.backend.graph.run import suite
from cudadiag.backend.graph.run.judge import judge
from cudadiag.backend.graph.run.plan import plan_run, plan_suite
from cudadiag.backend.graph.run.probes import END, STAMPS, START, TRIGGER, WAITED, fit_probes
from cudadiag.backend.graph.run.tasks import RUN, BuildOutcome
from cudadiag.backend.graph.topology import Topology
from cudadiag.backend.nvidia.capability import AMPERE, HOPPER
from cudadiag.backend.process.outcome import Outcome
from cudadiag.render import table
from cudadiag.report import Report
from tests.graph.graphs import EXAMPLES, chain, graph_cli, parsed, sketch, tangle
from tests.graph.recordings import recording
from tests.running import cli

DECODE = plan_run(Topology(read_graph(str(EXAMPLES / "decode.toml"))), HOPPER)
REFUSED = BuildOutcome(refused={2: "801"}, read_back=())
NODE = {node.name: at for at, node in enumerate(DECODE.topology.graph.nodes)}


@pytest.fixture
def observed():
    return recording("decode")


def judged(plan, parts):
    outcome = Outcome()
    for part in parts:
        outcome.add(part)
    result = judge(plan, outcome, "GPU", "H100")
    return Report(result, lambda: views.graph.run(result))


def problems(observed):
    return [(each.id, each.subject, each.summary) for each in judged(DECODE, observed).problems]


def move(launches, node, moment, to_node, to_moment, offset_ns):
    for launch in launches:
        time_ns = launch.stamp(NODE[to_node], to_moment) + offset_ns
        launch.stamps[NODE[node] * len(STAMPS) + moment] = time_ns


def test_the_suite_passes_and_shows_the_wait_that_does_not_wait():
    report = judged(plan_suite(HOPPER), recording("suite"))
    assert report.status == "pass"
    waits = {edge["to"]: edge.get("wait_after_end_us") for edge in report.result.data()["edges"]}
    assert waits["by launch order"] < -90 < 0 < waits["by programmatic at launch"]
    gains = {timing["edges"]: timing["speedup"] for timing in report.result.data()["timings"]}
    assert gains["programmatic"] > 1.4 and gains["default"] == 1
    lines = table.render(report).splitlines()
    assert max(map(len, lines)) <= 80
    assert "░" in next(line for line in lines if line.startswith("by programmatic at launch"))
    assert "░" not in next(line for line in lines if line.startswith("by launch order"))


def test_a_file_passes_and_is_timed_three_ways(observed):
    report = judged(DECODE, observed)
    assert [finding.status for finding in report.findings] == ["pass"]
    assert [timing["edges"] for timing in report.result.data()["timings"]] == [
        "default",
        "as written",
        "chains made programmatic",
    ]


def test_a_real_race_fails():
    """Recorded with launch-order edges built in place of two of the file's."""
    found = problems(recording("decode-weakened"))
    for id in ("graph.read_back", "graph.order"):
        assert [each[1] for each in found if each[0] == id] == ["norm → project", "attend → sample"]


@pytest.mark.parametrize(
    ("change", "edge", "cause"),
    [
        (("sample", START, "attend", END), "attend → sample", "started 9.0 µs before attend ended"),
        (("project", START, "norm", TRIGGER), "norm → project", "9.0 µs before norm triggered"),
        (("attend", WAITED, "project", END), "project → attend", "wait returned 9.0 µs before"),
    ],
)
def test_an_early_clock_fails(observed, change, edge, cause):
    move(observed.launches.recorded, *change, -9000)
    ((id, subject, summary),) = problems(observed)
    assert (id, subject) == ("graph.order", edge)
    assert cause in summary


def test_a_coarse_or_stepped_clock_is_no_fault(observed):
    move(observed.launches.recorded, "sample", START, "attend", END, -1024)
    move(observed.launches.recorded[:1], "sample", START, "attend", END, -1_000_000)
    assert problems(observed) == []


def test_no_overlap_is_no_fault(observed):
    move(observed.launches.recorded, "project", START, "norm", END, 300)
    move(observed.launches.recorded, "attend", START, "project", END, 300)
    assert problems(observed) == []


@pytest.mark.parametrize("number", range(6))
def test_one_wrong_word_in_one_launch_fails_its_edge(observed, number):
    observed.launches.recorded[1].seen[number] ^= 4
    report = judged(DECODE, observed)
    assert [each.status for each in report.findings] == ["fail"]
    assert [edge["kept"] for edge in report.result.data()["edges"]] == [
        at != number for at in range(6)
    ]


def test_probes_that_never_ran_prove_nothing(observed):
    for launch in observed.launches.recorded:
        for values in launch:
            values[:] = [0] * len(values)
    assert len(problems(observed)) == 6
    assert "FAIL" in table.render(judged(DECODE, observed))


def test_an_edge_that_is_lost_or_refused_fails(observed):
    observed.build.read_back.remove(Edge(NODE["attend"], NODE["sample"], DEFAULT))
    assert problems(observed) == [
        (
            "graph.read_back",
            "attend → sample",
            "read back as no edge, after it was added as default",
        )
    ]
    report = judged(DECODE, [REFUSED])
    assert (report.status, report.result.data()["edges"][2]["accepted"]) == ("fail", False)


def test_a_run_says_what_it_left_out_of_a_dump():
    plan = plan_run(Topology(read_graph(str(EXAMPLES / "dump.dot"))), HOPPER)
    assert ("graph.edge_data", "warn") in [(e.id, e.status) for e in judged(plan, []).findings]


def test_a_run_names_its_stand_ins_and_the_edges_that_order_no_memory():
    graph = DECODE.topology.graph
    edges = [edge._replace(data=LAUNCH_ORDER) for edge in graph.edges if edge.data != DEFAULT]
    nodes = [*graph.nodes, Node("free", "mem_free")]
    plan = plan_run(Topology(dataclasses.replace(graph, nodes=nodes, edges=edges)), HOPPER)
    assert {e.id for e in judged(plan, []).findings} == {"graph.launch_order", "graph.stand_in"}


def test_a_driver_that_lacks_an_edge_of_the_suite_is_not_at_fault():
    assert judged(plan_suite(AMPERE), [REFUSED]).status == "unknown"


def test_a_child_that_told_nothing_earns_no_pass():
    assert judged(DECODE, []).findings == []


def test_a_file_is_not_the_suite_whatever_its_name():
    source = plan_suite(HOPPER).topology.graph.source
    graph = dataclasses.replace(DECODE.topology.graph, source=source)
    assert judged(plan_run(Topology(graph), HOPPER), [REFUSED]).status == "fail"


@pytest.mark.parametrize(("lost", "code"), [(None, 0), (0, 3), (1, 3), (2, 3)])
def test_a_run_that_lacks_a_part_is_unknown(monkeypatch, observed, lost, code):
    def replay(channel, request):
        for at, part in enumerate(observed):
            if at != lost:
                channel.send(part)

    gpu = SimpleNamespace(uuid="GPU-1", name="H100", capability=HOPPER, busy="")
    choice = SimpleNamespace(targets=[gpu], node=SimpleNamespace(environment={"driver": "580"}))
    monkeypatch.setattr(session, "choose", lambda *_, **__: choice)
    monkeypatch.setattr(RUN, "load", lambda: replay)
    result = cli("graph", "run", EXAMPLES / "decode.toml", "--json")
    assert (result.code, result.crashes) == (code, [])
    assert result.data["gpu"] == {"uuid": "GPU-1", "name": "H100"}
    assert result.json["environment"]["driver"] == "580"


def test_older_cards_get_the_edges_that_they_have():
    plan = plan_suite(AMPERE)
    assert {edge.data for edge in plan.request.probed.graph.edges} == {DEFAULT, LAUNCH_ORDER}
    assert [each.status for each in judged(plan, []).findings] == ["skip"] * 2
    assert list(plan_run(Topology(parsed(chain(3))), AMPERE).request.variants) == ["default"]


def test_the_suite_is_legal_and_has_every_kind_of_edge():
    graph = suite.suite(suite.edge_kinds(HOPPER))
    assert not Topology(graph).refusals
    assert {edge.data for edge in graph.edges} == set(LEGAL)
    early = {graph.nodes[e.downstream].kind for e in graph.edges if e.data == LAUNCH_ORDER}
    assert early == {"kernel", *suite.PLAIN_KINDS}


@pytest.mark.parametrize("seed", range(10))
def test_every_edge_is_watched_by_a_probe_in_a_legal_graph(seed):
    graph = parsed(tangle(random.Random(seed), 60))
    probed = fit_probes(Topology(graph))
    nodes, fitted = probed.graph.nodes, Topology(probed.graph)
    assert not fitted.refusals and not fitted.cyclic
    assert len(probed.claims) == len(graph.edges)
    assert {nodes[at].kind for c in probed.claims for at in (c.observer, c.earlier)} == {"kernel"}
    assert {nodes[claim.writer].kind for claim in probed.claims} <= {"kernel", "memset", "memcpy"}


def test_what_cannot_run_is_refused_before_any_gpu_is_sought(monkeypatch):
    result = cli("graph", "run", EXAMPLES / "mistakes.json", "--json")
    assert (result.code, result.data["edges"][0]["accepted"]) == (1, False)
    assert graph_cli("run", sketch("a b", "b a")).code == 1
    assert graph_cli("run", sketch()).code == 2
    monkeypatch.setattr(commands, "MAX_RUN_NODES", 2)
    assert "the limit for a run" in graph_cli("run", chain(3)).err
