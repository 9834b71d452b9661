"""Brings a check and its cards' histories together. It is pure: the store is not here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from cudadiag.backend.devices import retest
from cudadiag.backend.devices.health.engine import COUNTERS, OF_A_RISE
from cudadiag.backend.devices.health.policy import Policy
from cudadiag.backend.devices.history import counters, faults, xids
from cudadiag.backend.devices.history.records import Card, Event, Kind, Memory, Problem
from cudadiag.backend.devices.history.visit import Remembered, Visit, identify
from cudadiag.backend.devices.model import Device, Node
from cudadiag.phrases import anonymous, time_text
from cudadiag.report import NEEDS_ATTENTION, RANK, Action, Finding, Metric, NotChecked, Status

_ACKNOWLEDGEMENTS_CARRIED = 3
# States that a reset should end. Their return counts against the card for this long.
_CURED_BY_A_RESET = (
    "ecc.uncorrected", "ecc.sram", "rows.pending", "pages.pending", "recovery.reset",
    "recovery.reboot", "nvlink.down", "gpu.lost",
)  # fmt: skip
_RETURN_WINDOW_S = 30 * 86_400


def judge(memory: Memory, visit: Visit, now: float) -> Remembered:
    """Changes `memory` by what the check found, and the findings by what `memory` holds."""
    cards = dict(identify(visit.node, list(memory.cards.values())))
    findings, not_checked = list(visit.findings), list(visit.not_checked)
    failed = {each.subject for each in findings if each.status is Status.FAIL}
    for gpu, uuid in cards.items():
        if gpu in visit.gpus or (gpu not in visit.node.gpus and gpu.pci_bus_id in failed):
            checked = _CheckedCard(memory, visit, gpu, uuid, now, not_checked)
            findings, not_checked = checked.judge(findings), checked.not_checked
        elif uuid not in memory.cards:
            see(memory, visit.node, gpu, uuid, now)
    if any(each.report == now for each in memory.events):
        memory.reports[now] = visit.as_json(findings)
    metrics = [each for uuid in cards.values() for each in _metrics(memory, uuid)]
    return Remembered(findings, not_checked, metrics)


def _blames_the_host(finding: Finding) -> bool:
    return finding.evidence.get("suspect") == "host"


def _is_lasting(finding: Finding) -> bool:
    """A wrong result or a fatal Xid. A host has no history, so its cards carry its wrong copies."""
    is_wrong_result = finding.evidence.get("rehearsal") is False
    failed = finding.status is Status.FAIL or _blames_the_host(finding)
    return failed and (is_wrong_result or finding.id.startswith("xid."))


def see(memory: Memory, node: Node, gpu: Device, uuid: str, now: float) -> Card:
    """Brings the card's name and place up to date, and notes what has changed."""
    old = memory.cards.get(uuid) or Card(uuid, now, now)
    card = memory.cards[uuid] = old._replace(
        last_time=now if gpu.uuid else old.last_time,
        name=gpu.name or old.name,
        serial=gpu.serial or old.serial,
        host=old.host if node.system.container and old.host else node.system.host or "",
        pci_bus_id=gpu.pci_bus_id or old.pci_bus_id,
        driver=node.system.driver_version or old.driver,
        vbios=gpu.vbios_version or old.vbios,
    )
    place = f"{card.host} at {gpu.pci}"
    if old.first_time == now:
        memory.events.append(Event(uuid, now, Kind.SEEN, "", f"first seen in {place}"))
    elif (old.host, old.pci_bus_id) != (card.host, card.pci_bus_id):
        memory.events.append(Event(uuid, now, Kind.MOVED, "", f"now in {place}"))
    for id, was, new in (("driver", old.driver, card.driver), ("vbios", old.vbios, card.vbios)):
        if was and was != new:
            memory.events.append(Event(uuid, now, Kind.UPDATED, id, f"from {was} to {new}"))
    return card


class _CheckedCard:
    """`not_checked` is the whole check's, as this card's history leaves it."""

    def __init__(
        self,
        memory: Memory,
        visit: Visit,
        gpu: Device,
        uuid: str,
        now: float,
        not_checked: Sequence[NotChecked],
    ) -> None:
        self._memory, self._visit, self._gpu, self._uuid, self._now = memory, visit, gpu, uuid, now
        self._subjects = {uuid, gpu.label, gpu.pci_bus_id, *(each.uuid for each in gpu.slices)}
        self.not_checked = list(not_checked)

    def judge(self, findings: Sequence[Finding]) -> list[Finding]:
        """All of the check's findings, with those of this card changed and added to."""
        made = {each.id for each in findings if each.subject in self._subjects}
        risen = [each for each in self._read() if each.id not in made]
        # An area's own pass, or that of all areas together, no longer holds.
        outdated = {id for each in risen for id in (each.id.partition(".")[0], "health")}
        kept = [e for e in findings if e.subject not in self._subjects or e.id not in outdated]
        lines, look = self._log_lines(), self._look([*kept, *risen])
        judged = [
            self._take(each, lines, look) if each.subject in self._subjects else each
            for each in (*kept, *risen)
        ]
        own = [each for each in judged if each.subject in self._subjects]
        self._close_the_rest(own)
        return [*judged, *self._open_faults(own), *self._acknowledgements()]

    def _event(self, kind: Kind, id: str, summary: str) -> None:
        self._memory.events.append(Event(self._uuid, self._now, kind, id, summary))

    def _read(self) -> list[Finding]:
        """Stores the readings, and judges how its counters have risen."""
        visit, gpu, now = self._visit, self._gpu, self._now
        old = self._memory.cards.get(self._uuid)
        card = see(self._memory, visit.node, gpu, self._uuid, now)
        card = card._replace(checks=card.checks + 1)
        if self._is_tested:
            card = card._replace(tested_time=now)
        risen: list[Finding] = []
        # A check that overlapped this one may have read the counters later than we did.
        overlapped = visit.started < card.read_time <= now
        if not (gpu.silent or overlapped):
            if old and 0 < old.read_time <= now:
                rise = counters.rises(old, gpu, self._has_restarted(old, card))
                window_s = max(visit.started - old.read_time, 1.0)
                risen, unread = counters.judge(gpu, rise, window_s, visit.node, visit.policy)
                outdated = {(id, self._uuid) for id in (COUNTERS, *(each.id for each in unread))}
                kept = (e for e in self.not_checked if (e.id, e.subject) not in outdated)
                self.not_checked = [*kept, *unread]
            latest = Device(gpu, *filter(None, [visit.after.get(self._uuid)]))
            boot_id = visit.node.system.boot_id or ""
            card = card._replace(
                readings=counters.stored(latest, old), read_time=now, boot_id=boot_id
            )
        self._memory.cards[self._uuid] = card
        return risen

    def _has_restarted(self, old: Card, card: Card) -> bool:
        boot_id = self._visit.node.system.boot_id
        if old.boot_id and boot_id and old.boot_id != boot_id:
            how, summary = "a reboot", "the node was rebooted"
        elif old.driver != card.driver or counters.were_reset(old, self._gpu):
            how, summary = "a reset", "the card was reset, or the driver was loaded again"
        else:
            return False
        self._event(Kind.RESTARTED, "", summary)
        self._memory.note_fix(self._uuid, how)
        return True

    def _log_lines(self) -> dict[object, xids.Line]:
        """Notes its lines in the kernel log, and gives each by the text that its finding has."""
        memory, uuid, now = self._memory, self._uuid, self._now
        lines: dict[object, xids.Line] = {}
        for logged in xids.of_card(self._visit.node.kernel_log, uuid, self._gpu.pci_bus_id):
            lines[logged.line] = xids.take(memory, uuid, logged, now)
            if logged.restarted and (fault := memory.problems.get((uuid, logged.id, True))):
                memory.put(fault._replace(fixed_by=fault.fixed_by or "a reset"))
        return lines

    def _take(self, finding: Finding, lines: dict[object, xids.Line], look: retest.Look) -> Finding:
        """Records a finding that needs attention, and gives it as the history leaves it."""
        if finding.status not in NEEDS_ATTENTION or finding.evidence.get("rehearsal"):
            return finding
        is_new, answer, meaning = lines.get(finding.evidence.get("line"), xids.Line())
        if answer:
            summary = f"{finding.summary}; acknowledged on {time_text(answer.time)[:10]}"
            return replace(
                finding, status=Status.INFO, summary=summary, remedy="", action=Action.NONE
            )
        lasting = _is_lasting(finding)
        old = self._memory.problems.get((self._uuid, finding.id, lasting))
        standing = old is not None and not old.closed
        if old and standing and lasting and not is_new:
            return faults.escalated(finding, old)
        # A milder finding softens nothing if its check could not tell, or had a lighter load.
        lighter = old and look.is_lighter(old.id, old.status is Status.FAIL, old.effort)
        proves_less = lighter or finding.status is not Status.WARN
        if old and standing and proves_less and RANK[finding.status] > RANK[old.status]:
            return finding
        if old and not self._counts_as_a_return(finding, old):
            self._memory.put(old._replace(fixed_by="", returned_after="", returns=0))
        problem = self._memory.occur(self._problem(finding, lasting, meaning, look))
        if lasting or not (old and standing and old.status is finding.status):
            self._memory.events.append(
                Event(
                    self._uuid,
                    self._now,
                    Kind.FOUND,
                    finding.id,
                    faults.escalated(replace(finding, summary=problem.summary), problem).summary,
                    problem.status,
                    replay=problem.replay,
                    report=self._now if problem.status is Status.FAIL else None,
                )
            )
        if lasting:
            remedy = f"{finding.remedy} {faults.how_to_close(self._uuid)}"
            finding = replace(finding, remedy=remedy.lstrip())
        return faults.escalated(finding, problem)

    def _counts_as_a_return(self, finding: Finding, old: Problem) -> bool:
        if old.lasting:
            return not _blames_the_host(finding)
        recent = self._now - old.last_time < _RETURN_WINDOW_S
        return finding.id in _CURED_BY_A_RESET and finding.status is Status.FAIL and recent

    def _problem(self, finding: Finding, lasting: bool, meaning: str, look: retest.Look) -> Problem:
        replay, seed = str(finding.evidence.get("replay", "")), self._visit.seed
        summary = anonymous(meaning or finding.summary) + (f", with seed {seed}" if replay else "")
        if _blames_the_host(finding):
            summary = f"{retest.HOST_IS_SUSPECT} {summary}"
        status = Status.FAIL if lasting else finding.status
        return Problem(
            self._uuid, finding.id, lasting, status, finding.action, summary,
            self._now, self._now, replay=replay,
            effort=look.bar_for(finding.id, status is Status.FAIL),
        )  # fmt: skip

    def _close_the_rest(self, findings: Sequence[Finding]) -> None:
        """Closes the problems that this check looked for and did not find, but no lasting one."""
        look = self._look(findings)
        for problem in self._memory.standing(self._uuid):
            if problem.lasting or problem.id in look.found:
                continue
            if look.clears(problem.id, problem.status is Status.FAIL, problem.effort):
                fixed_by = problem.fixed_by or "it had gone"
                self._memory.put(problem._replace(closed=True, fixed_by=fixed_by))
                self._event(Kind.CLEARED, problem.id, "no longer found")
            elif problem.status is Status.FAIL:
                # A one-line report names only the first few.
                self.not_checked.insert(0, faults.not_looked_for(problem, self._now))
        troubles = (each for each in findings if each.status in NEEDS_ATTENTION)
        if self._is_tested and all(each.status is Status.WARN for each in troubles):
            self._event(Kind.PASSED, self._visit.level, f"no fault found, seed {self._visit.seed}")

    @property
    def _is_tested(self) -> bool:
        """Whether the card had a whole run."""
        effort = self._visit.effort
        return self._uuid in self._visit.loaded and not (effort and effort.left_out)

    def _look(self, findings: Sequence[Finding]) -> retest.Look:
        visit, log = self._visit, self._visit.node.kernel_log
        own = [each for each in findings if each.subject in self._subjects]
        # A finding knows nothing of the rises that the history has judged.
        gaps = {id for e in own for id in retest.skipped(e.id, e.status, e.evidence)} - OF_A_RISE
        gaps |= {e.id for e in self.not_checked if self._subjects & {*retest.ends(e.subject)}}
        if self._gpu.silent:
            gaps.add("gpu.state")
        return retest.Look(
            run=visit.effort,
            passed=self._passed(own),
            found={each.id for each in own if each.status in NEEDS_ATTENTION},
            gaps=frozenset(gaps),
            in_doubt=self._uuid not in visit.loaded,
            partial=bool(self._gpu.slices and visit.node.system.container),
            read_log=bool(log and not log.unread),
            had_baseline=visit.policy.baseline is not None,
        )

    def _passed(self, findings: Sequence[Finding]) -> set[str]:
        """The ids that passed on the whole card, or on every one of its slices."""

        def on(subject: str | None) -> set[str]:
            return {e.id for e in findings if e.subject == subject and e.status is Status.PASS}

        slices = [on(each.uuid) for each in self._gpu.slices]
        return on(self._uuid) | (set.intersection(*slices) if slices else set())

    def _open_faults(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        repeated = {each.id for each in findings if _is_lasting(each)}
        for problem in self._memory.standing(self._uuid):
            if problem.lasting and problem.id not in repeated:
                # No policy excuses a wrong result.
                policy = Policy() if problem.replay else self._visit.policy
                status, changed = policy.verdict(problem.id, Status.FAIL)
                finding = faults.of_open(problem, status, self._now)
                yield replace(finding, summary=finding.summary + changed)

    def _acknowledgements(self) -> Iterator[Finding]:
        given = self._memory.events_of(self._uuid, Kind.ACKNOWLEDGED)
        return map(faults.of_acknowledgement, given[-_ACKNOWLEDGEMENTS_CARRIED:])


def _metrics(memory: Memory, uuid: str) -> Iterator[Metric]:
    card, standing, subject = memory.cards[uuid], memory.standing(uuid), {"subject": uuid}
    help = "Wrong results and fatal Xids that nobody has acknowledged."
    yield Metric("gpu_open_faults", help, sum(each.lasting for each in standing), subject)
    help = "When the card last had a whole 'canary run', or else was first seen."
    since = card.tested_time or card.first_time
    yield Metric("gpu_untested_since_timestamp_seconds", help, since, subject)
    for each in standing:
        labels = {**subject, "id": each.id, "status": each.status}
        yield Metric("gpu_problems", "What a check found, and nothing has cleared.", 1, labels)
