"""Puts a run before all its judges: each GPU by itself, and then the node's GPUs together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cudadiag.backend.canary.hardware import blame, correctness, heat, peers, speed, unexamined
from cudadiag.backend.canary.hardware.observed import Observed
from cudadiag.backend.devices.health import presence, under_load
from cudadiag.backend.devices.health.engine import COUNTERS, Health
from cudadiag.backend.devices.health.policy import BY_POLICY
from cudadiag.backend.devices.selection.session import busy_refusal
from cudadiag.backend.devices.selection.targets import Choice
from cudadiag.backend.devices.sources.live import queued
from cudadiag.report import Action, Finding, NotChecked, Status


class Verdicts(NamedTuple):
    findings: list[Finding]
    not_checked: list[NotChecked]
    peers: list[peers.PeerRate]


def without_waits(everyone: Sequence[Observed]) -> list[Observed]:
    """A start that stalls beside another user, or on all of several GPUs, is no GPU's hang."""
    starting = [each for each in everyone if each.failure and not each.chip]
    together = len(starting) == len(everyone) > 1
    return [
        replace(each, failure=queued(each.failure))
        if each.failure and (together or each.plan.shared)
        else each
        for each in everyone
    ]


def of(everyone: Sequence[Observed], choice: Choice, expect_gpus: int | None) -> Verdicts:
    findings = [each for observed in everyone for each in of_gpu(observed, everyone, choice)]
    findings = blame.reassigned(findings, everyone)
    not_checked, rates = list(unexamined.of_run(everyone, choice)), []
    for pairs in peers.of_pairs(everyone):
        findings = [*pairs.blamed(findings), *map(choice.policy.applied, pairs.speed())]
        not_checked += pairs.not_checked()
        rates += pairs.rates
    for observed in everyone:
        held, gaps = _against_baseline(observed, choice)
        findings += held
        # The baseline's speeds stand in for a floor that the model lacks or that a cap voids.
        not_checked += gaps if held else [*speed.not_checked(observed), *gaps]
    failures = [observed.failure for observed in everyone if observed.failure]
    findings += presence.of_children(choice.node, failures, expect_gpus)
    health = choice.after_load()
    seen = {(id, each.target.gpu_uuid) for each in everyone for id in _seen_by_load(each, choice)}
    unread = [each for each in health.not_checked if (each.id, each.subject) not in seen]
    unread += dict.fromkeys(gap for each in everyone for gap in _unread_counters(each, choice))
    return Verdicts([*findings, *health.findings], [*unread, *not_checked], rates)


def _unread_counters(observed: Observed, choice: Choice) -> Iterator[NotChecked]:
    if observed.load and observed.load.after:
        gpu = choice.gpu_of(observed.target)
        yield from under_load.unread_counters(gpu, choice.node, choice.policy, observed.load)


def _seen_by_load(observed: Observed, choice: Choice) -> Iterator[str]:
    """The ids of what a GPU at rest may not show, and this run has."""
    if observed.load and observed.load.after:
        yield COUNTERS
    link, model = observed.link, choice.model_of(observed.target)
    if link and link.readings.pcie_width and not link.readings.c2c_enabled:
        id = "baseline.pcie_width"
        if model and "pcie_width" in model.accepted and id not in choice.policy.skipped:
            yield id


def _against_baseline(observed: Observed, choice: Choice) -> Health:
    policy = choice.policy
    if not (policy.baseline and observed.rates):
        return Health([], [])
    from cudadiag.backend.canary.hardware import usual_speed

    if usual_speed.ID in policy.skipped:
        return Health([], [NotChecked(usual_speed.ID, observed.target.uuid, BY_POLICY)])
    judged = list(usual_speed.judge(observed, choice.model_of(observed.target)))
    return Health(
        [policy.applied(each) for each in judged if isinstance(each, Finding)],
        [each for each in judged if isinstance(each, NotChecked)],
    )


def of_gpu(observed: Observed, everyone: Sequence[Observed], choice: Choice) -> list[Finding]:
    target = observed.target
    if target.busy and not observed.plan.shared:
        busy = busy_refusal(target)
        return [observed.finding("busy", Status.UNKNOWN, busy.cause, busy.remedy, Action.RETRY)]
    findings = list(correctness.judge(observed))
    if observed.results:
        gpu = choice.gpu_of(target)
        health = under_load.check(gpu, choice.node, choice.policy, observed.load, observed.link)
        findings += [replace(each, subject=target.uuid) for each in health]
    model = choice.model_of(target)
    graded = [*speed.judge(observed, everyone, model), *heat.judge(observed, everyone)]
    return [*findings, *map(choice.policy.applied, graded)]
