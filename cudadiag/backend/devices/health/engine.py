"""Applies the rule table to a GPU, at rest or around a load, and the kernel log to a node."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, starmap
from typing import NamedTuple

from cudadiag.backend.devices.events import KMSG
from cudadiag.backend.devices.health.facts import Facts, Missing, Unwatched, before_ampere
from cudadiag.backend.devices.health.policy import BY_POLICY, OTHER_RULES, Policy
from cudadiag.backend.devices.health.rules import (
    AREAS,
    BASELINE_RULES,
    DECISIVE,
    REMEDIES,
    RULES,
    SUPERSEDED_BY,
    WHOLE_FILE,
    Rule,
)
from cudadiag.backend.devices.load import PcieLink
from cudadiag.backend.devices.model import DUMP_AGAIN, Device, Node
from cudadiag.backend.devices.record import Reason
from cudadiag.phrases import counted
from cudadiag.report import NEEDS_ATTENTION, Action, Finding, NotChecked, Status

COUNTERS = "counters"
"""The id in `not_checked` of all the rules that need the counters read twice."""
OF_A_RISE = frozenset(rule.id for rule in RULES if "{rise_" in rule.says)
_ONLY_SETTINGS = ("settings", "siblings", "baseline")
# A user would think that the others are checked on any GPU.
_OPTIONAL_AREAS = ("nvlink", "fabric", "inforom")


class Health(NamedTuple):
    findings: list[Finding]
    not_checked: list[NotChecked]


def check(node: Node, gpus: Sequence[Device], policy: Policy, whole: bool) -> Health:
    """`whole` says that the caller answers for the node, and not only for these GPUs."""
    read, logged = of_readings(node, gpus, policy, whole), of_log(node, gpus, policy, whole)
    return Health(read.findings + logged.findings, logged.not_checked + read.not_checked)


def of_readings(node: Node, gpus: Sequence[Device], policy: Policy, whole: bool) -> Health:
    evaluations = [Evaluation(gpu, node, policy) for gpu in gpus]
    findings = [finding for each in evaluations for finding in each.findings()]
    left_out = [gap for each in evaluations for gap in each.not_checked()]
    remedy = "Run 'nvidia-smi -q' there, and read the kernel log."
    for error in node.system.smi_errors or ():
        findings.append(_other(policy, "smi.error", "node", f"nvidia-smi says: {error}", remedy))
    if node.without_dump:
        left_out.append(NotChecked("gpu.state", "node", "the file holds no dump of the GPUs"))
    if cut := node.system.cut_gpus:
        summary = f"not checked: the dump breaks off before the end of {counted(cut, 'GPU')}"
        findings.append(_other(policy, "dump.cut", node.source, summary, DUMP_AGAIN))
    if earlier := node.system.earlier_dumps:
        reason = f"{counted(earlier, 'dump')} in the file that a later one outdates"
        left_out.append(NotChecked("dump.earlier", "node", reason))
    if policy.baseline:
        from cudadiag.backend.devices.health import node_baseline

        held = list(node_baseline.judge(node, gpus, policy.baseline, policy))
        findings += (each for each in held if isinstance(each, Finding))
        left_out += (each for each in held if isinstance(each, NotChecked))
    return Health([*findings, *(_of_node(node, policy) if whole and gpus else ())], left_out)


def of_log(node: Node, gpus: Sequence[Device], policy: Policy, whole: bool) -> Health:
    log, findings = node.kernel_log, []
    if log and log.events:
        from cudadiag.backend.devices.health.log import judge

        # A container's log is the host's, with the Xids of other people's GPUs.
        whole = whole and not (node.system.container and not node.source and log.source == KMSG)
        findings = [judge(event, node, gpus, whole, policy) for event in log.events]
    if not (node.gpus or node.without_dump):  # the log may say why, and can vouch for nothing
        return Health(findings, [])
    if not log or log.unread:
        why = "the file holds no kernel log"
        if log:  # of several logs, `unread` names the one that it means
            why = log.unread if ", " in log.source else f"{log.source}: {log.unread}"
        remedy = "Run as root, or give --kernel-log the output of dmesg or journalctl -k."
        finding = _other(policy, "xid.log", "node", f"Xids not checked ({why})", remedy)
        # Whoever names a log expects it to be judged.
        if log and log.blank and "xid.log" not in policy.verdicts:
            finding = replace(finding, status=Status.WARN)
        findings.append(finding)
        return Health(findings, [NotChecked("xid.log", "node", why)])
    if not any(finding.status in NEEDS_ATTENTION for finding in findings):
        summary = f"no Xid that needs action in {log.source}"
        findings.append(Finding("xid.log", Status.PASS, "node", summary, basis="hardware"))
    skipped = (each for each in findings if each.status is Status.SKIP)
    return Health(findings, [NotChecked(each.id, each.subject, BY_POLICY) for each in skipped])


class Evaluation:
    """Every rule on one state of one GPU: those that fired, and those that could not be checked."""

    def __init__(
        self, gpu: Device, node: Node, policy: Policy, link: PcieLink | None = None
    ) -> None:
        self._gpu, self._from_file = gpu, bool(node.source)
        self._policy, self._model = policy, policy.model(gpu.name)
        self._rules = (*RULES, *BASELINE_RULES) if self._model else RULES
        self.unchecked: dict[str, Missing] = {}
        self._refused: dict[str, Reason] = {}
        fired = {
            rule: finding
            for rule in self._rules
            if (finding := self._apply(rule, Facts(gpu, node, link, self._model)))
        }
        ids = {rule.id for rule in fired}
        self.fired = {rule: fired[rule] for rule in fired if SUPERSEDED_BY.get(rule.id) not in ids}

    def _apply(self, rule: Rule, facts: Facts) -> Finding | None:
        status, _ = self._policy.verdict(rule.id, rule.status)
        if status is Status.SKIP:
            self.unchecked[rule.id] = Missing(BY_POLICY)
            return None
        try:
            if not rule.test(facts):
                return None
        except Missing as missing:
            self.unchecked[rule.id] = missing
            if missing.reason and missing.refused and status is Status.FAIL:
                self._refused[rule.id] = missing.reason
            return None
        confirmed = rule.fails_if and facts.get(rule.fails_if, False)
        status, changed = self._policy.verdict(rule.id, Status.FAIL if confirmed else rule.status)
        summary = rule.says.format_map(facts.evidence) + changed
        remedy = rule.remedy or REMEDIES[rule.action]
        subject = self._gpu.label
        return Finding(
            rule.id, status, subject, summary, remedy, "hardware", facts.evidence, rule.action
        )

    def findings(self) -> Iterator[Finding]:
        """Each rule that fired, and a pass or a skip for each quiet area."""
        # A GPU that does not answer has a finding of its own, and passes nothing.
        answers = not self._gpu.silent
        for area, group in groupby(self._rules, lambda rule: rule.area):
            rules = list(group)
            fired = [self.fired[rule] for rule in rules if rule in self.fired]
            yield from fired
            if answers and not any(finding.status in NEEDS_ATTENTION for finding in fired):
                yield self._quiet(area, [rule.id for rule in rules])
        signals = (rule for rule in RULES if rule.area not in _ONLY_SETTINGS)
        if answers and (self._refused or all(rule.id in self.unchecked for rule in signals)):
            yield self._unreadable()

    def not_checked(self) -> Iterator[NotChecked]:
        """What a user might think was checked. What this GPU does not have is left out."""
        gpu, label = self._gpu, self._gpu.label
        if gpu.silent:
            yield NotChecked("gpu.state", label, f"it does not answer ({gpu.silent.words})")
            return
        yield from (
            NotChecked(id, label, BY_POLICY) for id in self._policy.skipped if id in self.unchecked
        )
        for area, group in groupby(RULES, lambda rule: rule.area):
            if area not in _ONLY_SETTINGS and area != self._lacking_area:
                yield from starmap(self._gap, self._gaps(area, list(group)))
        if self._policy.baseline and not self._model:
            reason = f"the baseline has no model {gpu.name!r}" if gpu.name else "it has no name"
            yield NotChecked("baseline", label, reason)
        for id in (rule.id for rule in BASELINE_RULES):
            if id in self.unchecked and id not in self._policy.skipped:
                yield self._gap(id, self.unchecked[id])
        if gpu.persistence_mode is False and gpu.ecc_uncorrected == 0:
            reason = "without persistence mode, the ECC counts start again whenever the GPU is idle"
            yield NotChecked("ecc.counts", label, reason)
        if any(isinstance(each, Unwatched) for each in self.unchecked.values()):
            yield NotChecked(COUNTERS, label, "only a second reading shows errors rising")

    def unread_counters(self) -> Iterator[NotChecked]:
        """The rules on a rise that the GPU refused a counter for."""
        for id, missing in self.unchecked.items():
            if id in OF_A_RISE and missing.refused:
                yield self._gap(id, missing)

    def _gap(self, id: str, missing: Missing) -> NotChecked:
        absent = self._from_file and missing.reason is Reason.NOT_READ
        return NotChecked(id, self._gpu.label, "not in the file" if absent else missing.why)

    @property
    def _lacking_area(self) -> str:
        """A card remaps rows or retires pages, and not both."""
        retires = before_ampere(self._gpu) or "pages.pending" not in self.unchecked
        return "rows" if retires and "rows.failed" in self.unchecked else "pages"

    def _gaps(self, area: str, rules: list[Rule]) -> list[tuple[str, Missing]]:
        """The area if it has no verdict, and else its rules that could have failed the GPU."""
        missing = {
            rule: why
            for rule in rules
            if (why := self.unchecked.get(rule.id)) and rule.id not in self._policy.skipped
            if not isinstance(why, Unwatched)
        }
        whole = DECISIVE.get(area) in self.unchecked or all(e.id in self.unchecked for e in rules)
        if not whole:
            failing = (rule for rule in missing if rule.status is Status.FAIL)
            return [(rule.id, missing[rule]) for rule in failing if missing[rule].applies]
        first = next(iter(missing.values()), None)
        return [(area, first)] if first and (first.applies or area not in _OPTIONAL_AREAS) else []

    def _quiet(self, area: str, ids: list[str]) -> Finding:
        unchecked = {id: self.unchecked[id].why for id in ids if id in self.unchecked}
        checked = [id for id in ids if id not in unchecked]
        blocking = [id for id in unchecked if id in self._refused or id == DECISIVE.get(area)]
        if checked and not blocking:
            status, summary = Status.PASS, f"{AREAS[area]}: no fault"
        else:
            why = unchecked[(blocking or ids)[0]]
            status, summary = Status.SKIP, f"{AREAS[area]} not checked: {why}"
        evidence = {"checked": checked, "not_checked": unchecked}
        return Finding(area, status, self._gpu.label, summary, "", "hardware", evidence)

    def _unreadable(self) -> Finding:
        refused = ", ".join(f"{id} ({reason.words})" for id, reason in self._refused.items())
        denied = Reason.NO_PERMISSION in self._refused.values()
        finding = _other(
            self._policy,
            "gpu.unreadable",
            self._gpu.label,
            f"not checked: {refused or 'there is no health reading'}",
            "Run it with more rights." if denied else "Read the GPU again.",
        )
        return finding if denied else replace(finding, action=Action.RETRY)


def _other(policy: Policy, id: str, subject: str, summary: str, remedy: str) -> Finding:
    default, action, _ = OTHER_RULES[id]
    status, changed = policy.verdict(id, default)
    return Finding(id, status, subject, summary + changed, remedy, "hardware", {}, action)


def _of_node(node: Node, policy: Policy) -> Iterator[Finding]:
    if node.undescribed:
        summary = f"not checked: the file leaves out {counted(node.undescribed, 'GPU')}"
        yield _other(policy, "node.partial", node.source, summary, WHOLE_FILE)
        return
    # The virtual functions of a vGPU host look like GPUs.
    if node.confined or any(not gpu.pci or gpu.virtualization == "host_vgpu" for gpu in node.gpus):
        return
    known = {str(gpu.pci) for gpu in node.gpus}
    for address, module in (node.system.pci_gpus or {}).items():
        if not module and address not in known and not node.of_another_model(address):
            summary = "the GPU is on the PCI bus, and no driver holds it"
            remedy = "Unless it is kept for a virtual machine, read 'dmesg | grep NVRM' and reboot."
            yield _other(policy, "node.unbound", address, summary, remedy)
        if module == "nvidia" and address not in known and not node.without_dump:
            summary = "the GPU is on the PCI bus, but not in the driver's list"
            remedy = (
                "Unless a cgroup hides it, look for RmInitAdapter in the kernel log and reboot."
            )
            yield _other(policy, "node.unlisted", address, summary, remedy)


def compact(findings: Sequence[Finding]) -> list[Finding]:
    """The same verdicts with each GPU's quiet areas folded into one finding, `health`."""
    kept = [finding for finding in findings if finding.id not in AREAS]
    troubled = {finding.subject for finding in kept if finding.status in NEEDS_ATTENTION}
    quiet = (each for each in findings if each.id in AREAS and each.subject not in troubled)
    for subject, group in groupby(quiet, lambda finding: finding.subject):
        areas = list(group)
        passed = [each.id for each in areas if each.status is Status.PASS]
        skipped = {each.id: each.summary for each in areas if each.status is Status.SKIP}
        summary = f"no fault in the passive signals: {', '.join(passed)}"
        evidence = {"checked": passed, "not_checked": skipped}
        kept.append(Finding("health", Status.PASS, subject, summary, "", "hardware", evidence))
    return kept
