"""Judges a GPU's health during and after a load, by the same rules as at rest."""

from collections.abc import Iterator
from dataclasses import replace

from cudadiag.backend.devices.health.engine import Evaluation
from cudadiag.backend.devices.health.facts import counting_s
from cudadiag.backend.devices.health.policy import BY_POLICY, Policy
from cudadiag.backend.devices.health.rules import LOAD_FINDINGS, RULES
from cudadiag.backend.devices.load import SAMPLE_EVERY_S, Load, PcieLink
from cudadiag.backend.devices.model import Device, Node
from cudadiag.backend.devices.readings import R, Readings
from cudadiag.backend.devices.record import FAULTS, Reason
from cudadiag.backend.nvidia import clock_events
from cudadiag.backend.nvidia.clock_events import HARDWARE_SLOWDOWN
from cudadiag.phrases import listed
from cudadiag.report import RANK, Action, Finding, JsonObject, NotChecked, Status

# A single sample may be a blip at a change of clocks.
_LEAST_SAMPLES = 3
# The shares of the samples in which a hardware slowdown counts, and persists.
_SLOWDOWN_SHARE, _PERSISTENT_SHARE = 0.1, 0.5
_UNBROKEN_S = 1.0


def check(
    before: Device, node: Node, policy: Policy, load: Load | None, link: PcieLink | None
) -> Iterator[Finding]:
    """What the load brought out. A finding that stood before it is not made again.

    The rules of ECC, clocks and PCIe share one finding each, named in `LOAD_FINDINGS`.
    """
    if load:
        yield from _lost_readings(before, load)
    else:  # the run broke off, and has a finding for that; the link may have been seen all the same
        load = Load(None, {}, 0.0, {}, None, 0)
    after = _state_after(before, load, link)
    policy = _inherited(policy)
    earlier = Evaluation(before, node, policy).fired
    *midway, last = (
        Evaluation(state, node, policy, link).fired
        for state in (*(after.updated(each) for each in load.midway), after)
    )
    # What only informs was said before the load, or is not worth saying twice.
    fired = {
        rule: finding
        for state in (*midway, last)
        for rule, finding in state.items()
        if (rule.status, finding.status) != (Status.INFO, Status.INFO)
    }
    for rule, finding in fired.items():
        worse = rule not in earlier or RANK[finding.status] < RANK[earlier[rule].status]
        if rule.area not in LOAD_FINDINGS and worse:
            when = "after the load" if rule in last else "for a time during the load"
            yield replace(finding, summary=f"{finding.summary}, {when}")
    for area, id in LOAD_FINDINGS.items():
        news = [f for rule, f in fired.items() if rule.area == area and f != earlier.get(rule)]
        status, summary, evidence = _QUIET[area](after, load, link)
        if news:
            worst = min(news, key=lambda each: RANK[each.status])
            evidence = {**evidence, **worst.evidence, "rules": [each.id for each in news]}
            yield replace(worst, id=id, summary=f"under load, {worst.summary}", evidence=evidence)
        elif summary and (
            skipped := [each for each in policy.skipped if each.startswith(f"{area}.")]
        ):
            summary = f"{BY_POLICY}: {listed(skipped, 3)}"
            yield Finding(id, Status.SKIP, before.label, summary, "", "hardware", evidence)
        elif summary:
            yield Finding(id, status, before.label, summary, "", "hardware", evidence)


def unread_counters(before: Device, node: Node, policy: Policy, load: Load) -> Iterator[NotChecked]:
    return Evaluation(_state_after(before, load, None), node, _inherited(policy)).unread_counters()


def _inherited(policy: Policy) -> Policy:
    """A verdict for a shared finding holds for those of its rules that have none of their own."""
    shared = {
        rule.id: policy.verdicts[id]
        for rule in RULES
        if (id := LOAD_FINDINGS.get(rule.area)) and id in policy.verdicts
        if rule.status is not Status.INFO
    }
    return policy._replace(verdicts=shared | dict(policy.verdicts))


def _state_after(before: Device, load: Load, link: PcieLink | None) -> Device:
    """The readings after the load, with the clocks and the link as they were during it."""
    after = before.updated(load.after or Readings())
    if load.after:
        after.rise, after.rise_window_s = load.after.rise_since(before), load.seconds
    if link:
        after.update(link.readings)

    def lasted(event: int, samples: float) -> bool:
        return load.samples_with(event) >= max(_LEAST_SAMPLES, samples)

    counting = counting_s(load.samples * SAMPLE_EVERY_S) / SAMPLE_EVERY_S
    events = {event for event in clock_events.NAMES if lasted(event, counting)}
    # Blips add up over a long load, so this one must have a larger share, or last.
    unbroken = load.longest_slowdown * SAMPLE_EVERY_S >= _UNBROKEN_S
    persists = unbroken or lasted(HARDWARE_SLOWDOWN, _PERSISTENT_SHARE * load.samples)
    if not (persists or lasted(HARDWARE_SLOWDOWN, _SLOWDOWN_SHARE * load.samples)):
        events.discard(HARDWARE_SLOWDOWN)
    after.clock_events = sum(events) if load.samples else None
    after.hw_slowdown_persists = persists or None
    return after


def _lost_readings(gpu: Device, load: Load) -> Iterator[Finding]:
    """NVML answered before the load, so what it withholds now is not just unsupported."""
    reasons = set(map(Reason.of_nvml, load.errors.values()))
    if fault := next((reason for reason in FAULTS if reason in reasons), None):
        status, action, summary = Status.FAIL, Action.REBOOT, f"{fault.words} under load, says NVML"
        remedy = "Look for Xids in the kernel log, reboot the node and test again."
    elif load.errors or not load.after:
        status, action, remedy = Status.UNKNOWN, Action.RETRY, "Try again."
        summary = f"NVML stopped answering for {listed(list(load.errors), 4) or 'this GPU'}"
    else:
        return
    evidence = {"codes": load.errors}
    yield Finding("nvml.load", status, gpu.label, summary, remedy, "hardware", evidence, action)


_Quiet = tuple[Status, str, JsonObject]
"""A shared finding's status and summary if no rule fires, and its evidence in any case."""


def _ecc(after: Device, load: Load, link: PcieLink | None) -> _Quiet:
    rises = after.rise or {}
    corrected, uncorrected = rises.get(R.ecc_corrected.name), rises.get(R.ecc_uncorrected.name)
    evidence = {"corrected": corrected, "uncorrected": uncorrected}
    if corrected is None or uncorrected is None:
        return (
            Status.SKIP,
            "NVML gives no ECC counters" if load.after else "not read after the run",
            evidence,
        )
    return Status.PASS, "no ECC error during the run", evidence


def _clocks(after: Device, load: Load, link: PcieLink | None) -> _Quiet:
    evidence = {"samples": load.samples, "lowest_sm_clock_mhz": load.lowest_sm_clock_mhz}
    if not load.samples:
        return Status.SKIP, "no clock events could be read during the run", evidence
    return Status.PASS, "no slowdown under load", evidence


def _pcie(after: Device, load: Load, link: PcieLink | None) -> _Quiet:
    evidence: JsonObject = {"replays": (after.rise or {}).get(R.pcie_replays.name, 0)}
    if not link:
        return Status.SKIP, "", evidence
    seen = link.readings
    evidence = {**evidence, **link.evidence()}
    if seen.c2c_enabled:
        return Status.SKIP, "copies go over the chip-to-chip link, not PCIe", evidence
    if not all(
        (seen.pcie_generation, seen.pcie_width, seen.pcie_generation_max, seen.pcie_width_max)
    ):
        return Status.SKIP, "NVML does not report the PCIe link", evidence
    return Status.PASS, f"Gen{seen.pcie_generation} x{seen.pcie_width} during the copy", evidence


_QUIET = {"ecc": _ecc, "clocks": _clocks, "pcie": _pcie}
