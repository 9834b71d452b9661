"""A burn-in's schedule on a made-up clock, its timeline, and the verdicts on that."""

import itertools
import pickle
from types import SimpleNamespace

import pytest

from cudadiag.backend.canary.hardware import phases
from cudadiag.backend.canary.hardware.catalogue import CHECKS
from cudadiag.backend.canary.hardware.timeline import MOST_POINTS, Point, Timeline
from tests.canary_run.replay import verdict
from tests.running import cli

ALONE = [check for check in CHECKS if check.scope == "gpu"]
BURN = ("--duration", 20)


def played(monkeypatch, duration_s, checks=ALONE):
    """Each turn's start, phase and check, and the start of each idle spell."""
    now, idle, turns = [0.0], [], []

    def sleep(seconds):
        idle.append(now[0])
        now[0] += seconds

    monkeypatch.setattr(phases, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=sleep))
    schedule = phases.Schedule(duration_s)
    for check in schedule.turns(checks):
        turns.append((now[0], schedule.phase, check))
        now[0] += phases.HEAT_S if check.hot else 0.02
    return turns, idle


def test_the_hot_checks_take_nearly_all_the_time_and_the_rest_still_recur(monkeypatch):
    turns, idle = played(monkeypatch, 59)
    checks = [check for _, _, check in turns]
    assert (idle, min(map(checks.count, ALONE)) > 3) == ([], True)
    assert 0.92 < phases.HEAT_S * sum(check.hot for check in checks) / 59 < 1


@pytest.mark.parametrize(("duration_s", "periods"), [(60, 1), (3600, 6)])
def test_a_minute_has_partial_load_and_steps_of_at_most_two_a_second(
    monkeypatch, duration_s, periods
):
    turns, idle = played(monkeypatch, duration_s)
    order = [phase for phase, _ in itertools.groupby(phase for _, phase, _ in turns)]
    assert order == ["full", "partial", "steps"] * periods + ["full"]
    assert not any(check.hot for _, phase, check in turns if phase == "partial")
    assert min(later - earlier for earlier, later in itertools.pairwise(idle)) >= 1


def test_every_check_runs_however_short_the_time(monkeypatch):
    assert [check for _, _, check in played(monkeypatch, 0.01)[0]] == ALONE


def test_without_a_hot_check_the_others_take_turns(monkeypatch):
    turns, idle = played(monkeypatch, 61, ALONE[:2])
    assert (idle, turns[-1][0] > 60) == ([], True)


def timeline(power_w=690.0, temperature_c=70, samples=80):
    made = Timeline(700.0)
    for number in range(samples):
        made.add(Point(number / 4, power_w if number else 100.0, temperature_c, 1500, "full"))
    return made


def test_a_week_of_samples_stays_small_and_keeps_its_peak():
    made = timeline(samples=40_000)
    made.add(Point(1e4, 700.0, 91, 1500, "full"))
    assert MOST_POINTS / 2 <= len(made.points) <= MOST_POINTS
    assert len(pickle.dumps(made)) < 12_000
    assert (made.peak_temperature_c, made.points[-1].time_s > 9900) == (91, True)


def test_the_timeline_is_reported_and_drawn(node):
    assert "timeline" not in node.run().data["gpus"][0]
    node.timelines[0] = timeline()
    result = node.run(*BURN)
    assert verdict(result, "burn.power") == ("pass", 0)
    point = result.data["gpus"][0]["timeline"][-1]
    assert point.items() >= {"time_s": 19.75, "power_w": 690, "temperature_c": 70}.items()
    (row,) = [e for e in cli("canary", "run", *BURN).out.splitlines() if e.startswith("Power")]
    assert row.split(maxsplit=2)[1:] == ["▂" + "█" * 47, "100 to 690 W"]


def test_a_card_that_never_reaches_its_power_warns(node):
    node.timelines[0] = timeline(power_w=400)
    assert verdict(node.run(*BURN), "burn.power") == ("warn", 0)
    assert verdict(node.run(*BURN, "--only", "memory"), "burn.power") == ("skip", 0)


def test_a_hopper_that_was_never_measured_may_draw_less(node):
    node.machine.gpus[0].become("NVIDIA H20", (9, 0), 0x2329, 9)
    node.timelines[0] = timeline(power_w=300)
    assert verdict(node.run(*BURN), "burn.power")[0] == "skip"


def test_a_fault_in_the_held_pattern_is_replayed_with_the_heat(node):
    node.spoil(0, "memory.device", pass_number=1)
    result = node.run(*BURN, "--seed", 7, "--only", "memory.device,compute.fp32,compute.bf16")
    replay = result.findings("memory.device", "fail")[0]["evidence"]["replay"]
    assert replay.endswith("--only memory.device,compute.bf16 --seed 7 --duration 20")


def test_a_model_that_we_may_not_load_fully_is_held_to_its_siblings(eight):
    for index, gpu in enumerate(eight.machine.gpus):
        gpu.become("NVIDIA B200", (10, 0), 0x2901, 10)
        eight.timelines[index] = timeline(power_w=400)
    assert eight.run(*BURN).findings("burn.power", "warn") == []
    eight.timelines[0] = timeline()
    assert len(eight.run(*BURN).findings("burn.power", "warn")) == 7


@pytest.mark.parametrize(("hottest_c", "warned"), [(75, []), (82, [5])])
def test_a_card_much_hotter_than_its_siblings_warns(eight, hottest_c, warned):
    eight.timelines = {n: timeline(temperature_c=hottest_c if n == 5 else 60) for n in range(8)}
    result = eight.run(*BURN)
    found = result.findings("burn.temperature", "warn")
    assert [eight.uuids.index(each["subject"]) for each in found] == warned
    assert len(result.findings("burn.temperature", "pass")) == 8 - len(warned)


def test_a_few_seconds_of_samples_say_nothing_of_power(node):
    node.timelines[0] = timeline(power_w=400, samples=10)
    assert verdict(node.run(*BURN), "burn.power") == ("skip", 0)


def test_a_card_of_another_model_or_with_no_sensor_is_no_sibling(eight):
    eight.timelines = {n: timeline(temperature_c=85 if n == 5 else 60) for n in range(8)}
    eight.timelines[6] = timeline(power_w=None, temperature_c=None)
    assert len(eight.run(*BURN).findings("burn.temperature", "warn")) == 1
    eight.machine.gpus[5].become("NVIDIA H20", (9, 0), 0x2329, 9)
    assert eight.run(*BURN).findings("burn.temperature", "warn") == []


def test_partial_load_does_not_count_against_the_share_at_full_power():
    made = Timeline(700.0)
    for number, (power_w, phase) in enumerate([(690.0, "full"), (300.0, "partial"), (600, "full")]):
        made.add(Point(number, power_w, 70, 1500, phase))
    assert made.hot_share == 0.5
