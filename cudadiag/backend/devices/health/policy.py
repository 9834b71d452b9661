"""What a site adds to the health rules: its changes to their verdicts, and its baseline."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from cudadiag.backend.devices.health.rules import BASELINE_RULES, LOAD_FINDINGS, RULES
from cudadiag.backend.inputs import fields
from cudadiag.backend.inputs.documents import read_document
from cudadiag.backend.inputs.fields import quantity
from cudadiag.errors import InputError
from cudadiag.phrases import did_you_mean
from cudadiag.report import NEEDS_ATTENTION, Action, Finding, Status, refused

if TYPE_CHECKING:
    from cudadiag.backend.devices.baseline import Baseline, Model

BY_POLICY = "skipped by policy"
_LIMIT_BYTES = 1 << 20
_KEYS = ("rules", "xid_recent_hours", "xid_history_hours")
_VERDICTS = {
    "fail": Status.FAIL,
    "unknown": Status.UNKNOWN,
    "warn": Status.WARN,
    "info": Status.INFO,
    "skip": Status.SKIP,
}
OTHER_RULES = {
    "gpu.unreadable": (Status.UNKNOWN, Action.CONFIGURE, "a reading that matters was refused"),
    "node.unlisted": (Status.WARN, Action.REBOOT, "a GPU on the PCI bus that the driver lacks"),
    "node.unbound": (Status.FAIL, Action.REBOOT, "a GPU on the PCI bus that has no driver"),
    "dump.cut": (Status.UNKNOWN, Action.RETRY, "the file breaks off in the middle of a GPU"),
    "node.partial": (Status.WARN, Action.RETRY, "the file leaves out some of the node's GPUs"),
    "xid.log": (Status.SKIP, Action.NONE, "the kernel log is unread; a named file warns"),
    "smi.error": (Status.WARN, Action.RETRY, "an error of nvidia-smi that no rule knows"),
    "log.init_failed": (Status.FAIL, Action.REBOOT, "the driver could not initialise the GPU"),
    "log.probe_failed": (Status.FAIL, Action.REBOOT, "the driver could not take up the GPU"),
    "log.pcie_fatal": (Status.FAIL, Action.REBOOT, "a fatal PCIe error"),
    "log.pcie_error": (Status.WARN, Action.RETRY, "an uncorrected PCIe error"),
    "log.uvm_fatal": (Status.FAIL, Action.REBOOT, "a fatal error in nvidia-uvm"),
    "log.api_mismatch": (Status.WARN, Action.CONFIGURE, "a library did not match the driver"),
    "log.unparsed": (Status.WARN, Action.RETRY, "a line points to a GPU fault, and not to which"),
    "rows.rising": (Status.WARN, Action.RETRY, "--state: more memory rows have been remapped"),
    "pages.rising": (Status.WARN, Action.RETRY, "--state: more memory pages have been retired"),
    "ecc.lifetime_rising": (Status.WARN, Action.RETRY, "--state: a restart hid uncorrected errors"),
    "speed.floor": (Status.FAIL, Action.RETRY, "canary run: slow for its model"),
    "speed.gpu": (Status.FAIL, Action.RETRY, "canary run: slower than the node's other cards"),
    "speed.limits": (Status.WARN, Action.CONFIGURE, "canary run: a power cap or a locked clock"),
    "speed.peer": (Status.WARN, Action.RETRY, "canary run: copies to another GPU are slow"),
    "burn.power": (Status.WARN, Action.RETRY, "a burn-in: the card never nears its power limit"),
    "burn.temperature": (Status.WARN, Action.CONFIGURE, "a burn-in: far hotter than its siblings"),
    "speed.sm": (Status.FAIL, Action.RETRY, "canary run: an SM is slower than the others"),
    "speed.baseline": (Status.FAIL, Action.RETRY, "--baseline: slow; it warns down to 70%"),
    "baseline.gpus": (Status.FAIL, Action.REBOOT, "--baseline: the node has too few GPUs"),
    "baseline.driver": (Status.WARN, Action.CONFIGURE, "--baseline: the node has another driver"),
}
_XID = re.compile(r"s?xid\.[1-9][0-9]{0,8}")


class Policy(NamedTuple):
    """An Xid that the driver has outlived warns once it is not recent, and is history later."""

    verdicts: Mapping[str, Status] = {}
    xid_recent_hours: float = 2.0
    xid_history_hours: float = 72.0
    baseline: "Baseline | None" = None

    def model(self, name: str | None) -> "Model | None":
        """What the baseline expects of a GPU of this name."""
        return self.baseline.model(name) if self.baseline else None

    @property
    def skipped(self) -> list[str]:
        return [id for id, status in self.verdicts.items() if status is Status.SKIP]

    def verdict(self, id: str, default: Status) -> tuple[Status, str]:
        """The status, and words for the summary if the site has changed it."""
        status = self.verdicts.get(id, default)
        return status, "" if status is default else f" ({default} by default, {status} by policy)"

    def applied(self, finding: Finding) -> Finding:
        """The finding of a rule in `OTHER_RULES`, with the site's verdict if it has fired."""
        if finding.id in self.skipped:
            return Finding(finding.id, Status.SKIP, finding.subject, BY_POLICY)
        if finding.status not in NEEDS_ATTENTION:
            return finding
        status, changed = self.verdict(finding.id, finding.status)
        return replace(finding, status=status, summary=finding.summary + changed)


def read_policy(path: str | None) -> Policy:
    if path is None:
        return Policy()
    table = fields.Fields(read_document(path, _LIMIT_BYTES), path, known=_KEYS)
    rules = fields.Fields(table.values.get("rules", {}), path, "rules")
    known = [
        *(rule.id for rule in (*RULES, *BASELINE_RULES)),
        *OTHER_RULES,
        *LOAD_FINDINGS.values(),
    ]
    verdicts = {}
    for id, value in _flattened(rules.values):
        if id not in known and not _XID.fullmatch(id):
            remedy = did_you_mean(id, known) or "'cudadiag devices --rules' lists them."
            raise rules.error(f"there is no rule {id[:60]!r}", remedy)
        if id in verdicts:
            raise rules.error(f"{id!r} stands twice")
        verdicts[id] = fields.Fields({id: value}, path, "rules").get(id, fields.one_of(_VERDICTS))
    default = Policy()
    recent = table.get("xid_recent_hours", quantity, default.xid_recent_hours)
    history = table.get("xid_history_hours", quantity, max(recent, default.xid_history_hours))
    if history < recent:
        raise table.error(f"'xid_history_hours' is below 'xid_recent_hours', which is {recent:g}")
    return Policy(verdicts, recent, history)


def with_baseline(
    policy: Policy, path: str | None, checks: Collection[str] | None = None
) -> Policy:
    if path is None:
        return policy
    from cudadiag.backend.devices.baseline import read_baseline

    return policy._replace(baseline=read_baseline(path, checks))


def policy_of_node(
    path: str | None, baseline: str | None = None, checks: Collection[str] | None = None
) -> tuple[Policy, list[Finding]]:
    """A file that cannot be read is an error, and must not turn a node's checks off."""
    policy, unread = Policy(), []
    try:
        policy = read_policy(path)
    except InputError as error:
        unread.append(_unread(error, "the default verdicts apply"))
    try:
        policy = with_baseline(policy, baseline, checks)
    except InputError as error:
        unread.append(_unread(error, "the node is checked without a baseline"))
    return policy, unread


def _unread(error: InputError, meanwhile: str) -> Finding:
    remedy = f"{error.remedy} Until it is corrected, {meanwhile}."
    return replace(refused(error), remedy=remedy.lstrip())


def _flattened(rules: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML makes a table of `rows.pending = ...` unless the key is quoted."""
    for key, value in rules.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{fields.spelling(name)}", each) for name, each in value.items())
        else:
            yield key, value
