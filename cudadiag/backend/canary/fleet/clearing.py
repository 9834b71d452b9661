"""Decides whether later reports have cleared a problem."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from cudadiag.backend.canary.fleet.reading import CHECK_IDS
from cudadiag.backend.canary.fleet.runs import ACTIVE, FIT, Acknowledgement, Card, Problem, Run
from cudadiag.backend.devices import retest
from cudadiag.report import Status, worst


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
        keys = (cards[0].uuid, cards[0].place) if cards else ("",)
        candidates = (later for key in keys for later in self._at.get(key, {}).values())
        return any(_clears(later, run, problem, cards) for later in candidates)

    def _has_replaced(self, card: Card, since: float) -> bool:
        """Whether another card has its address, and it has not only moved to another slot."""
        seen, uuid = self._occupants.get(card.pci_bus_id, (0.0, ""))
        last_seen = max(since, self._last_seen.get(card.gpu_uuid, 0.0))
        return bool(card.gpu_uuid) and uuid != card.gpu_uuid and seen > last_seen


def _outcome(run: Run) -> Hashable:
    """All that `_clears` asks of a later run but its time, with cards known by their places."""

    def place(subject: str) -> str:
        return card.place if (card := run.card_at.get(subject)) else subject

    return (
        run.command,
        run.status,
        run.effort,
        run.left_out,
        run.whole,
        _read_no_log(run),
        tuple(card.place for card in run.cards),
        tuple((place(subject), ids) for subject, ids in run.passed.items()),
        tuple((place(subject), ids) for subject, ids in run.gaps.items()),
        tuple((place(each.subject), each.id, each.status) for each in run.problems),
    )


def _read_no_log(run: Run) -> bool:
    return any(each.id == "xid.log" for each in run.not_checked)


def _had_baseline(run: Run) -> bool:
    ids = (*(id for ids in run.passed.values() for id in ids), *(each.id for each in run.problems))
    return any(id.partition(".")[0] == "baseline" for id in ids)


def _clears(later: Run, run: Run, problem: Problem, cards: Sequence[Card]) -> bool:
    """Whether `later` looked at the same thing, as closely, and found it well."""
    if later.time <= run.time or later.command not in (ACTIVE, run.command):
        return False
    if any(each.id == problem.id for each in later.problems_of.get(problem.subject, ())):
        return False
    if retest.is_of_the_log(problem.id) and _read_no_log(later):
        return False
    if problem.id.startswith("baseline.") and not _had_baseline(later):
        return False
    of_a_card = problem.subject in run.card_at
    # An address that is no card's is that of a GPU which the driver does not list.
    if run.whole and not later.whole and ":" in problem.subject and not of_a_card:
        return False
    successors = [found.uuid for card in cards if (found := later.successor(card))]
    if len(successors) < len(cards):
        return False
    subject = successors[0] if of_a_card else problem.subject
    own, loaded = later.problems_of.get(subject, ()), needs_its_load(run, problem)
    in_doubt = any(each.status is Status.UNKNOWN for each in own)
    lighter = later.effort < run.effort or not later.left_out <= run.left_out or in_doubt
    if lighter and subject == problem.subject and loaded:
        return False
    if problem.id in CHECK_IDS or problem.id in retest.MUST_PASS_AGAIN:
        # A check may blame the host for what it found on every card.
        subjects = [subject] if problem.id not in CHECK_IDS else successors or [subject]
        return all(problem.id in later.passed.get(each, ()) for each in subjects)
    said = {*later.gaps.get(subject, ()), *(each.id for each in own)}
    if subject == problem.subject and retest.goes_unseen(problem.id, loaded, said):
        return False
    if of_a_card:
        return subject in later.passed and worst(each.status for each in own) in FIT
    # A GPU that was lost is in no list of cards, and is back only if there are more of them.
    is_lost = problem.id.startswith("gpu.")
    return later.status in FIT and (not is_lost or len(later.cards) > len(run.cards))
