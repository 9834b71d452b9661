"""Decides whether later reports have cleared a problem."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from cudadiag.backend.canary.fleet.reading import CHECK_IDS
from cudadiag.backend.canary.fleet.runs import ACTIVE, FIT, Acknowledgement, Card, Problem, Run
from cudadiag.backend.devices import retest
from cudadiag.backend.devices.events import Series
from cudadiag.report import Status


def needs_its_load(run: Run, problem: Problem) -> bool:
    """Whether only a load like this run's can show the problem to have gone."""
    of_a_load = run.command == ACTIVE and problem.subject in run.card_at
    return of_a_load and retest.needs_as_much(problem.id, problem.status is Status.FAIL, run.effort)


class Acknowledgements:
    """Those that any report carries. They belong to the card, whichever host has it."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._latest: dict[tuple[str, str], Acknowledgement] = {}
        carried = {each for run in runs for each in run.acknowledgements}
        for each in sorted(carried, key=lambda each: each.time):
            self._latest |= {(each.uuid, id): each for id in each.closed or [""]}

    def answer_for(self, run: Run, problem: Problem) -> bool:
        card = run.card_at.get(problem.subject)
        cards = [card] if card else run.cards if problem.stays_with_the_host else ()
        ids = (problem.id, "") if problem.lasting else (problem.id,)
        # A report's time is in whole seconds, but one that the run itself carries came before it.
        return any(
            each and each.time >= run.time and each not in run.acknowledgements
            for each in (self._latest.get((card.gpu_uuid, id)) for card in cards for id in ids)
        )


class LaterRuns:
    """The current runs of one host, newest first, and what they show to be well."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = [run for run in runs if run.dated]

    @cached_property
    def _at(self) -> dict[str, dict[Hashable, Run]]:
        """By UUID and by place, the newest run of each outcome. An older one clears no more."""
        runs: dict[str, dict[Hashable, Run]] = defaultdict(dict)
        numbers: dict[Hashable, int] = {}
        for run in self._runs:
            number = numbers.setdefault(_outcome(run), len(numbers))
            for key in ("", *run.card_at):
                runs[key].setdefault(number, run)
        return runs

    @cached_property
    def _last_seen(self) -> dict[str, float]:
        """When each whole GPU was last listed."""
        return {card.gpu_uuid: run.time for run in self._runs[::-1] for card in run.cards}

    @cached_property
    def _occupants(self) -> dict[str, tuple[float, str]]:
        """The last GPU at each PCI address, and when it was seen there."""
        return {
            card.pci_bus_id: (run.time, card.gpu_uuid)
            for run in self._runs[::-1]
            for card in run.cards
            if card.pci_bus_id and card.gpu_uuid
        }

    def clear(self, run: Run, problem: Problem) -> bool:
        if not self._runs or self._runs[0].time <= run.time or problem.stays_with_the_host:
            return False
        card = run.card_at.get(problem.subject)
        if card and problem.lasting:
            return self._has_replaced(card, run.time)
        cards = [card] if card else run.cards
        keys = (cards[0].uuid, cards[0].gpu.uuid, cards[0].gpu.place) if cards else ("",)
        candidates = (later for key in keys for later in self._at.get(key, {}).values())
        return any(_clears(later, run, problem, cards) for later in candidates)

    def _has_replaced(self, card: Card, since: float) -> bool:
        """Whether another card has its address, and it has not only moved to another slot."""
        seen, uuid = self._occupants.get(card.pci_bus_id, (0.0, ""))
        last_seen = max(since, self._last_seen.get(card.gpu_uuid, 0.0))
        return bool(card.gpu_uuid) and uuid != card.gpu_uuid and seen > last_seen


def _outcome(run: Run) -> Hashable:
    """All that `_clears` asks of a later run but its time, with cards known by their places."""
    # A slice gets a new UUID whenever its GPU is split again.
    places = {e.uuid: (e.gpu.place, number * e.is_slice) for number, e in enumerate(run.cards, 1)}

    def place(subject: str) -> Hashable:
        return places.get(subject, subject)

    return (
        run.command,
        run.status,
        run.effort,
        run.whole,
        run.confined,
        _read_no_log(run),
        tuple(places.values()),
        tuple((place(subject), ids) for subject, ids in run.passed.items()),
        tuple((place(subject), ids) for subject, ids in run.gaps.items()),
        tuple((place(each.subject), each.id, each.status) for each in run.problems),
    )


def _read_no_log(run: Run) -> bool:
    return any(each.id == "xid.log" for each in run.not_checked)


def _had_baseline(run: Run) -> bool:
    ids = (*(id for ids in run.passed.values() for id in ids), *(each.id for each in run.problems))
    return any(id.partition(".")[0] == "baseline" for id in ids)


def _look(run: Run, subject: str) -> retest.Look:
    """A GPU has passed what all of its slices have."""
    card = run.card_at.get(subject)
    slices = [each.uuid for each in run.cards if each.is_slice and each.gpu_uuid == subject]
    subjects = {subject, *slices, *([card.gpu.uuid] if card else ())}
    problems = [each for key in subjects for each in run.problems_of.get(key, ())]
    passed = set(run.passed.get(subject, ()))
    if slices:
        passed |= set.intersection(*(set(run.passed.get(each, ())) for each in slices))
    return retest.Look(
        run=run.effort if run.command == ACTIVE else None,
        passed=passed,
        found={each.id for each in problems},
        gaps=frozenset(id for key in subjects for id in run.gaps.get(key, ())),
        in_doubt=any(each.status is Status.UNKNOWN for each in problems),
        partial=bool(slices) and not run.has_every_slice,
        read_log=not _read_no_log(run),
        had_baseline=_had_baseline(run),
    )


def _clears(later: Run, run: Run, problem: Problem, cards: Sequence[Card]) -> bool:
    """Whether `later` looked at the same thing, as closely, and found it well."""
    # A host that failed a run is accepted again only by a run.
    if later.time <= run.time or later.command not in (ACTIVE, run.command):
        return False
    successors = [found for card in cards if (found := later.successor(card))]
    if len(successors) < len(cards):
        return False
    if problem.id in CHECK_IDS:
        # A check may blame the host for what it found on every card.
        subjects = [each.uuid for each in successors] or [problem.subject]
        if not all(problem.id in _look(later, each).passed for each in subjects):
            return False
    if problem.subject in run.card_at:
        return _clears_on_a_card(later, run, problem, cards[0], successors[0])
    return _clears_on_the_host(later, run, problem)


def _clears_on_a_card(later: Run, run: Run, problem: Problem, card: Card, successor: Card) -> bool:
    id, failed, look = problem.id, problem.status is Status.FAIL, _look(later, successor.uuid)
    # Reports of the first release and of other programs may not say what they could not read.
    if not look.passed or (look.in_doubt and id not in look.passed):
        return False
    if successor.uuid != card.uuid and successor.gpu.uuid != card.gpu.uuid:
        # What a new card lacks is no fault of the old.
        return look._replace(gaps=frozenset()).clears(id, failed, None)
    bar = _look(run, card.uuid).bar_for(id, failed)
    again = [each.status for each in later.problems_of.get(successor.uuid, ()) if each.id == id]
    if failed and set(again) == {Status.WARN}:
        return not look.is_lighter(id, failed, bar)
    return look.clears(id, failed, bar)


def _may_be_hidden(later: Run, run: Run, problem: Problem) -> bool:
    """Whether it is of a GPU that the driver did not list, and that `later` would not miss."""
    if ":" not in problem.subject or problem.id.startswith(f"{Series.SXID}."):
        return False
    is_back = any(card.pci_bus_id.lower().endswith(problem.subject.lower()) for card in later.cards)
    return not is_back and (later.whole < run.whole or later.confined > run.confined)


def _clears_on_the_host(later: Run, run: Run, problem: Problem) -> bool:
    id, look = problem.id, _look(later, problem.subject)
    if _may_be_hidden(later, run, problem):
        return False
    if not look.clears(id, problem.status is Status.FAIL, None):
        return False
    if id in look.passed or id in CHECK_IDS:
        return True
    # A GPU that was lost is in no list of cards, and is back only if there are more of them.
    is_lost = id.startswith("gpu.")
    return later.status in FIT and (not is_lost or len(later.cards) > len(run.cards))
