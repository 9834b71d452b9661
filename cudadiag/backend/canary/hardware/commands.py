"""The entry point of `canary run`."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from cudadiag.backend.canary.hardware import catalogue, speed, verdicts
from cudadiag.backend.canary.hardware.details import MemoryDetail
from cudadiag.backend.canary.hardware.observed import Observed, Watcher, no_watcher, observe
from cudadiag.backend.canary.hardware.plan import Plan
from cudadiag.backend.canary.hardware.results import CanaryRun, TestedGpu, status_of
from cudadiag.backend.devices.health.facts import Facts
from cudadiag.backend.devices.health.links import nvlinks
from cudadiag.backend.devices.selection import turns
from cudadiag.backend.devices.selection.targets import Choice, choose
from cudadiag.phrases import counted
from cudadiag.report import Finding, Progress, Status

if TYPE_CHECKING:
    from cudadiag.backend.devices.history.visit import State


class NodeOptions(NamedTuple):
    """Which GPUs to test, and what to hold the node to."""

    selectors: Sequence[str] = ()
    expect_gpus: int | None = None
    kernel_logs: Sequence[str] = ()
    policy: str | None = None
    state: "State | None" = None
    baseline: str | None = None


def run(
    plan: Plan, node: NodeOptions, progress: Progress, watcher: Watcher = no_watcher
) -> CanaryRun:
    started, deadline = time.time(), time.monotonic() + plan.timeout_s
    choice = choose(
        node.selectors,
        deadline - plan.duration_s,
        node.expect_gpus,
        kernel_logs=node.kernel_logs,
        policy=node.policy,
        baseline=node.baseline,
        timed_checks=catalogue.TIMED,
    )

    def on_tick(fraction: float, activity: str) -> None:
        if choice.logs:
            choice.logs.poll()
        progress(fraction, activity)

    def has_fault() -> bool:
        return any(each.status is Status.FAIL for each in choice.after_load().findings)

    targets = turns.take(choice.targets, deadline - plan.duration_s, plan.lengthy)
    everyone = verdicts.without_waits(observe(targets, plan, deadline, on_tick, watcher, has_fault))
    findings, not_checked, peers = verdicts.of(everyone, choice, node.expect_gpus)
    checks = {check for observed in everyone for check in observed.results}
    result = CanaryRun(
        findings=findings,
        not_checked=not_checked,
        summary=f"no fault found on {counted(len(everyone), 'GPU')} by "
        f"{counted(len(checks), 'check')}, seed {plan.seed}",
        environment=choice.node.environment,
        plan=plan,
        gpus=[_tested(observed, findings, choice) for observed in everyone],
        gpus_present=len(choice.node.gpus),
        confined=choice.node.confined,
        whole_node=choice.whole,
        peers=peers,
    )
    if node.state:
        from cudadiag.backend.canary.hardware.history import remembered

        return remembered(result, choice, node.state, started)
    return result


def _tested(observed: Observed, findings: Sequence[Finding], choice: Choice) -> TestedGpu:
    target, chip, results = observed.target, observed.chip, observed.results
    covered = [result.sms_covered for check, result in results.items() if check.every_sm]
    details = (result.detail for result in results.values())
    gpu = choice.gpu_of(target)
    return TestedGpu(
        target.uuid,
        target.name,
        target.pci_bus_id,
        f"0x{target.pci_device_id:04x}" if target.pci_device_id else None,
        str(target.capability),
        status_of(target, findings),
        observed.sm_total,
        len(set.intersection(*covered)) if covered else 0,
        target.memory_total_bytes or (chip.memory_total_bytes if chip else None),
        sum(each.tested_bytes for each in details if isinstance(each, MemoryDetail)),
        {check.id: round(rate, 3) for check, rate in observed.rates.items()},
        not speed.why_not_comparable(observed),
        observed.timeline.points if observed.timeline else None,
        observed,
        gpu_uuid=target.gpu_uuid,
        serial=gpu.serial,
        vbios=gpu.vbios_version,
        power_limit_w=gpu.power_limit_w,
        power_capped=target.power_capped,
        clocks_locked=bool(speed.locked_mhz(observed)),
        locked_clock_mhz=speed.locked_mhz(observed),
        rates_comparable_at_limits=not speed.why_not_comparable(observed, at_its_limits=True),
        nvlinks=Facts(gpu, choice.node).get(nvlinks, None),
    )
