"""The rows of a card's history. Times are seconds since the epoch."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from cudadiag.backend.devices.retest import Effort
from cudadiag.report import Action, Status


class Card(NamedTuple):
    """A whole GPU as it was last seen. `readings` is JSON, and was read at `read_time`."""

    uuid: str
    first_time: float
    last_time: float
    name: str = ""
    serial: str = ""
    host: str = ""
    pci_bus_id: str = ""
    driver: str = ""
    vbios: str = ""
    boot_id: str = ""
    readings: str = "{}"
    read_time: float = 0.0
    checks: int = 0
    tested_time: float | None = None


class Problem(NamedTuple):
    """One finding of one card, over all the checks that have made it.

    No pass closes one that is `lasting`. `fixed_by` says what should have cured it since it last
    occurred, and `returned_after` what did not, `returns` times in all. `effort` is the bar that
    the runs which found it set for a later one.
    """

    uuid: str
    id: str
    lasting: bool
    status: Status
    action: Action
    summary: str
    first_time: float
    last_time: float
    occurrences: int = 1
    replay: str = ""
    closed: bool = False
    fixed_by: str = ""
    returned_after: str = ""
    returns: int = 0
    effort: Effort | None = None


class Kind(StrEnum):
    """What an event is."""

    SEEN = "seen"
    MOVED = "moved"
    UPDATED = "updated"
    RESTARTED = "restarted"
    PASSED = "passed"
    LOGGED = "logged"
    FOUND = "found"
    CLEARED = "cleared"
    ACKNOWLEDGED = "acknowledged"


class Event(NamedTuple):
    """A step of a card's timeline.

    The `summary` of one that was `logged` is the kernel's line, and `id` of an acknowledgement
    has the ids that it closed. `report` is the time of the stored report that found it.
    """

    uuid: str
    time: float
    kind: Kind
    id: str
    summary: str
    status: Status = Status.INFO
    occurrences: int = 1
    replay: str = ""
    report: float | None = None


class Memory:
    """The rows of some cards, and what has changed since they were loaded."""

    def __init__(
        self,
        cards: Iterable[Card] = (),
        problems: Iterable[Problem] = (),
        events: Iterable[Event] = (),
    ) -> None:
        self.cards = {card.uuid: card for card in cards}
        self.problems = {(each.uuid, each.id, each.lasting): each for each in problems}
        self.events = list(events)
        self.reports: dict[float, str] = {}
        self._loaded = {*self.cards.values(), *self.problems.values()}
        self._loaded_events = len(self.events)

    def put(self, problem: Problem) -> None:
        self.problems[problem.uuid, problem.id, problem.lasting] = problem

    def problems_of(self, uuid: str) -> list[Problem]:
        return [each for each in self.problems.values() if each.uuid == uuid]

    def standing(self, uuid: str) -> list[Problem]:
        """The card's problems that nothing has closed, oldest first."""
        found = (each for each in self.problems_of(uuid) if not each.closed)
        return sorted(found, key=lambda each: each.first_time)

    def events_of(self, uuid: str, kind: Kind | None = None) -> list[Event]:
        """Oldest first."""
        found = (e for e in self.events if e.uuid == uuid and kind in (None, e.kind))
        return sorted(found, key=lambda each: each.time)

    def changes(self) -> tuple[list[Card], list[Problem], list[Event]]:
        return (
            [each for each in self.cards.values() if each not in self._loaded],
            [each for each in self.problems.values() if each not in self._loaded],
            self.events[self._loaded_events :],
        )

    def occur(self, new: Problem) -> Problem:
        """Adds an occurrence to its problem, or opens the problem again."""
        if old := self.problems.get((new.uuid, new.id, new.lasting)):
            new = new._replace(
                returned_after=old.fixed_by or old.returned_after,
                returns=old.returns + bool(old.fixed_by),
            )
            if not old.closed:
                effort = new.effort or old.effort
                new = new._replace(
                    first_time=old.first_time,
                    occurrences=old.occurrences + 1,
                    effort=effort and effort.joined(old.effort or effort),
                )
        self.put(new)
        return new

    def note_fix(self, uuid: str, how: str) -> None:
        """Something has happened to the card that should have cured its problems."""
        for problem in self.problems_of(uuid):
            self.put(problem._replace(fixed_by=problem.fixed_by or how))
