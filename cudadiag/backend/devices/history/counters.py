"""Judges how much a card's counters rose since its last check."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cudadiag.backend.devices.health.engine import Evaluation
from cudadiag.backend.devices.health.policy import OTHER_RULES, Policy
from cudadiag.backend.devices.history.records import Card
from cudadiag.backend.devices.model import Device, Node
from cudadiag.backend.devices.readings import COUNTERS, LIFETIME_COUNTERS, PROCESSES, R, Readings
from cudadiag.backend.devices.record import Reading
from cudadiag.phrases import age_text
from cudadiag.report import NEEDS_ATTENTION, Finding, NotChecked

# Links make some errors while they train, so after a restart only more than this is news.
_ERRORS_OF_A_RESTART = 1000
# Each keeps quiet while its sign shows, since that has a rule of its own.
_WEAR: Sequence[tuple[str, Sequence[Reading[int]], Reading[Any], str]] = (
    ("rows.rising", (R.rows_corrected, R.rows_uncorrected), R.rows_pending, "remapped rows"),
    ("pages.rising", (R.pages_single_bit, R.pages_double_bit), R.pages_pending, "retired pages"),
    (
        "ecc.lifetime_rising",
        (R.ecc_uncorrected_lifetime,),
        R.ecc_uncorrected,
        "uncorrected ECC errors",
    ),
)
_TEST_IT = (
    "Test its memory with 'cudadiag canary run --level full', and open a ticket if this goes on."
)


def stored(readings: Readings, earlier: Card | None = None) -> str:
    """The readings as a card's row holds them, without anybody's processes.

    A lifetime counter that could not be read keeps its earlier value, so that no rise is lost.
    """
    private = {each.name for each in PROCESSES}
    values = {key: value for key, value in readings.values.items() if key not in private}
    # --watch has judged what came after the reading.
    for name, rise in values.pop(R.rise.name, {}).items():
        values[name] = values.get(name, 0) + rise
    then = json.loads(earlier.readings) if earlier else {}
    kept = {each.name: then[each.name] for each in LIFETIME_COUNTERS if each.name in then}
    return json.dumps(kept | values)


def _counts(card: Card, now: Readings) -> dict[str, tuple[int, int]]:
    then = json.loads(card.readings)
    return {
        counter.name: (then[counter.name], value)
        for counter in (*COUNTERS, *LIFETIME_COUNTERS)
        if counter.name in then and (value := now.get(counter)) is not None
    }


def were_reset(card: Card, now: Readings) -> bool:
    counts = _counts(card, now)
    return any(counts[c.name][1] < counts[c.name][0] for c in COUNTERS if c.name in counts)


def rises(card: Card, now: Readings, restarted: bool) -> dict[str, int]:
    """A counter that fell has started again from 0. Others may or may not outlive a restart."""
    lifetime = {each.name for each in LIFETIME_COUNTERS}
    found = {}
    for name, (then, value) in _counts(card, now).items():
        if name in lifetime:
            found[name] = max(0, value - then)
        else:
            rise = value if value < then else value - then
            found[name] = 0 if restarted and rise <= _ERRORS_OF_A_RESTART else rise
    return found


def judge(
    gpu: Device, rise: Mapping[str, int], window_s: float, node: Node, policy: Policy
) -> tuple[list[Finding], list[NotChecked]]:
    """The findings that this rise makes beyond those of the readings alone, and its gaps."""
    risen = gpu.updated()
    # The total of uncorrected errors is judged already, by whether the log shows them contained.
    risen.rise, risen.rise_window_s = {**rise, R.ecc_uncorrected.name: 0}, round(window_s, 1)
    evaluation = Evaluation(risen, node, policy)
    gaps = list(evaluation.unread_counters())
    if not any(rise.values()):
        return [], gaps
    without, fired = Evaluation(gpu, node, policy).fired, evaluation.fired
    findings = [
        replace(each, summary=f"{each.summary}, since the check of {age_text(window_s)} ago")
        for each in (
            *(fired[rule] for rule in fired if rule not in without),
            *_wear(gpu, rise, policy),
        )
        if each.status in NEEDS_ATTENTION
    ]
    return findings, gaps


def _wear(gpu: Device, rise: Mapping[str, int], policy: Policy) -> Iterator[Finding]:
    for id, counters, sign, what in _WEAR:
        if (count := sum(rise.get(each.name, 0) for each in counters)) and not gpu.get(sign):
            status, action, _ = OTHER_RULES[id]
            summary, evidence = f"{what} rose by {count:,}", {"rise": count}
            yield policy.applied(
                Finding(id, status, gpu.label, summary, _TEST_IT, "hardware", evidence, action)
            )
