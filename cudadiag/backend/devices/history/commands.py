"""The entry points of `canary history`, `canary acknowledge` and `canary evidence`."""

import os
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from cudadiag.backend.devices.history import access, faults, selection, xids
from cudadiag.backend.devices.history.judge import see
from cudadiag.backend.devices.history.records import Card, Event, Kind, Memory
from cudadiag.backend.devices.history.results import (
    Acknowledged,
    CardHistory,
    Evidence,
    Fault,
    History,
)
from cudadiag.backend.devices.history.visit import identify
from cudadiag.backend.devices.model import Node
from cudadiag.backend.devices.retest import is_plain_state
from cudadiag.backend.devices.sources.kernel_log.reading import LogReader
from cudadiag.backend.process.channel import Steps
from cudadiag.errors import CannotTell, InputError
from cudadiag.phrases import counted, listed
from cudadiag.report import Finding, NotChecked, Status

_NOTE_CHARACTERS = 1000


def history(selector: str | None, directory: str | None, timeout_s: float) -> History:
    """The store alone answers for a UUID, a serial number or an address, with no call to a GPU."""

    def chosen(node: Node | None, known: list[Card]) -> Collection[str]:
        if selector is None:
            return [card.uuid for card in known]
        if node:
            return [selection.require(selector, known, node)]
        return list(filter(None, [selection.find(selector, known, None)]))

    directory = _required(directory)
    memory = _read(directory, partial(chosen, None))
    if selector is not None and not memory.cards:
        memory = _read(directory, partial(chosen, selection.look(timeout_s)))
    cards = sorted(memory.cards.values(), key=lambda card: (card.pci_bus_id, -card.last_time))
    standing, now = [each for card in cards for each in memory.standing(card.uuid)], time.time()
    return History(
        findings=[
            faults.of_open(each, Status.WARN, now)
            if each.lasting
            else faults.of_uncleared(each, now)
            for each in standing
            if each.lasting or each.status is Status.FAIL
        ],
        summary=f"no open fault on {counted(len(cards), 'card')}" if cards else "no history yet",
        gpus=[CardHistory.of(card, memory) for card in cards],
    )


def acknowledge(selector: str, directory: str | None, note: str, timeout_s: float) -> Acknowledged:
    if not 0 < len(note.strip()) <= _NOTE_CHARACTERS:
        cause = f"must have from 1 to {_NOTE_CHARACTERS:,} characters"
        raise InputError(cause, "Say what was done, or name the ticket.", subject="--note")
    directory, node = _required(directory), selection.look(timeout_s)
    # Lines that no check has seen yet are answered too.
    node.kernel_log = LogReader(()).log(node)
    note = f"{note.strip()} ({_user()})".encode(errors="replace").decode()
    found: list[str] = []

    def chosen(known: list[Card]) -> Collection[str]:
        found[:] = [selection.require(selector, known, node)]
        return found

    def work(steps: Steps) -> Acknowledged:
        _refuse_missing(directory, steps)
        query = access.Query(directory, chosen)
        return access.update(steps, query, lambda memory: _close(memory, found[0], node, note))

    return access.in_child(directory, work)


def _close(memory: Memory, uuid: str, node: Node, note: str) -> Acknowledged:
    now = time.time()
    for gpu, each in identify(node, list(memory.cards.values())):
        if each == uuid:
            see(memory, node, gpu, uuid, now)
            for logged in xids.of_card(node.kernel_log, uuid, gpu.pci_bus_id):
                xids.note(memory, uuid, logged, now)
    # A state that any check can read stands for as long as the checks find it.
    last_check = memory.cards[uuid].read_time if uuid in memory.cards else 0.0
    failures = [each for each in memory.standing(uuid) if each.status is Status.FAIL]
    closed = [e for e in failures if not is_plain_state(e.id, e.effort) or e.last_time < last_check]
    for problem in closed:
        memory.put(problem._replace(closed=True, fixed_by="an acknowledgement"))
    ids = sorted({each.id for each in closed})
    memory.events.append(Event(uuid, now, Kind.ACKNOWLEDGED, " ".join(ids), note))
    summary = f"closed {listed(ids, 4)}" if ids else "nothing was open; the note is kept"
    return Acknowledged(
        findings=[Finding("history.closed", Status.PASS, uuid, summary)],
        not_checked=[
            NotChecked(each.id, uuid, f"it fails until a check no longer finds it: {each.summary}")
            for each in failures
            if each not in closed
        ],
        summary=f"{uuid[:12]}: {summary}",
        uuid=uuid,
        closed=[Fault.of(each) for each in closed],
    )


def evidence(
    selector: str, path: str, directory: str | None, kernel_logs: Sequence[str], timeout_s: float
) -> Evidence:
    """What the card says now if it answers, and else what it said at its last check."""
    from cudadiag.backend.devices.history import bundle

    node = selection.look(timeout_s)
    node.kernel_log = LogReader(kernel_logs).log(node)
    memory, findings = Memory(), []
    if directory:
        try:
            memory = _read(
                directory, lambda known: [selection.require(selector, known, node)], True
            )
        except CannotTell as trouble:
            findings.append(faults.of_unusable(trouble))
    uuid = selection.require(selector, list(memory.cards.values()), node)
    return bundle.write(path, uuid, node, memory, findings)


def _required(directory: str | None) -> str:
    if not directory:
        remedy = "Give the directory that the checks use, or set CUDADIAG_STATE."
        raise InputError("is missing", remedy, subject="--state")
    return directory


def _refuse_missing(directory: str, steps: Steps) -> None:
    """Only a check makes the directory, so that a mistyped one is not taken for a clean history."""
    with access.on_disk(steps):
        if not os.path.isdir(directory):
            remedy = "Give the directory that the checks have as --state."
            raise InputError("is no directory", remedy, subject=directory)


def _read(
    directory: str, choose: Callable[[list[Card]], Collection[str]], with_reports: bool = False
) -> Memory:
    def work(steps: Steps) -> Memory:
        _refuse_missing(directory, steps)
        return access.read(steps, access.Query(directory, choose), with_reports)

    return access.in_child(directory, work)


def _user() -> str:
    names = map(os.environ.get, ("SUDO_USER", "USER", "LOGNAME"))
    return next(filter(None, names), f"uid {os.getuid()}")
