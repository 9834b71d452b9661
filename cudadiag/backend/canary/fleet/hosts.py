"""Judges each host by all of its reports together."""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from cudadiag.backend.canary.fleet.aliases import Aliases
from cudadiag.backend.canary.fleet.clearing import Acknowledgements, LaterRuns, needs_its_load
from cudadiag.backend.canary.fleet.hostlist import in_order
from cudadiag.backend.canary.fleet.reading import CHECK_IDS
from cudadiag.backend.canary.fleet.runs import ACTIVE, Card, Problem, Run
from cudadiag.backend.inputs.hostnames import is_host_name
from cudadiag.backend.inputs.reports.documents import ParseError
from cudadiag.phrases import age_text
from cudadiag.report import Action, Status, worst

MISSING, STALE, DAMAGED = "report.missing", "report.stale", "report.damaged"
AGAIN = "Run 'cudadiag canary run' there."
_CLOCK_SLACK_S = 600
_ACKNOWLEDGE = (
    "No later pass clears this. Replace the card, or run 'cudadiag canary acknowledge' on its host "
    "and check it again with --state."
)
_OF_THE_HOST = (
    "No later pass clears this: acknowledge it on the host's cards, or remove the report."
)


class Host(NamedTuple):
    """A host's reports, newest first, with the cards and the open problems that they show.

    `current` has the runs that are fresh and no rehearsal.
    """

    name: str
    runs: Sequence[Run] = ()
    current: Sequence[Run] = ()
    errors: Sequence[ParseError] = ()
    cards: Sequence[Card] = ()
    problems: Sequence[Problem] = ()

    @property
    def status(self) -> Status:
        return host_status(worst(problem.status for problem in self.problems))

    @property
    def driver(self) -> str:
        return next((run.driver for run in self.current if run.driver), "")

    @property
    def gpus_listed(self) -> int:
        """The whole GPUs among its cards."""
        return len({card.pci_bus_id or card.uuid for card in self.cards})

    @property
    def gpus_present(self) -> int:
        """A run on some of the GPUs may still have counted them all."""
        return max([self.gpus_listed, *(run.gpus_present for run in self.current)])

    def having(self, problems: Iterable[Problem]) -> "Host":
        return self._replace(problems=[*self.problems, *problems])


def host_status(status: Status) -> Status:
    """What a run's status says of its host. A run that was refused could not tell."""
    return Status.UNKNOWN if status is Status.ERROR else status


def judge_hosts(
    runs: Sequence[Run],
    errors: Iterable[ParseError],
    expected: Iterable[str],
    aliases: Aliases,
    max_age_s: float | None,
    earlier: Sequence[Run] = (),
) -> list[Host]:
    """Every host that reported or was expected to, in order.

    A damaged report counts against the host that it names, or else that its file is named after.
    The `earlier` runs count only for the lasting faults of their cards.
    """
    runs_of: dict[str, list[Run]] = {aliases[name]: [] for name in expected}
    for run in sorted(runs, key=lambda run: -run.time):
        runs_of.setdefault(aliases[run.host], []).append(run)
    errors_of = defaultdict(list)
    for error in errors:
        named = is_host_name(error.host)
        name = aliases[error.host if named else error.position.stem]
        if named or name in runs_of:
            runs_of.setdefault(name, [])
            errors_of[name].append(error)
    judge = _Judge(runs, earlier, aliases, max_age_s)
    return [judge.host(name, runs_of[name], errors_of.get(name, ())) for name in in_order(runs_of)]


class _Judge:
    """Knows the failures of every card, so that one follows its card to another host."""

    def __init__(
        self, runs: Sequence[Run], earlier: Sequence[Run], aliases: Aliases, max_age_s: float | None
    ) -> None:
        self._now, self._max_age_s, self._aliases = time.time(), max_age_s, aliases
        self._acknowledgements = Acknowledgements([*runs, *earlier])
        self._failures: dict[str, dict[Hashable, tuple[Run, Problem]]] = defaultdict(dict)
        old = set(earlier)
        for run in sorted([*earlier, *runs], key=lambda run: run.time):
            for problem in run.problems:
                card = run.card_at.get(problem.subject)
                counts = problem.lasting or (problem.status is Status.FAIL and run not in old)
                if card and counts and not self._acknowledgements.answer_for(run, problem):
                    # The newest of a kind stands for the others, since it is the last to clear.
                    kind = problem.id, problem.lasting or run.effort
                    self._failures[card.gpu_uuid or card.uuid][kind] = run, problem

    def _is_fresh(self, run: Run) -> bool:
        age_s = self._now - run.time
        return self._max_age_s is None or -_CLOCK_SLACK_S <= age_s <= self._max_age_s

    def host(self, name: str, runs: Sequence[Run], errors: Sequence[ParseError]) -> Host:
        current = [run for run in runs if self._is_fresh(run) and not run.rehearsal]
        cards, later = _cards(current), LaterRuns(current)
        found: dict[tuple[str, str, Status], Problem] = {}
        for problem in self._of_cards(name, cards, current, later):
            found.setdefault((problem.id, problem.subject, Status.FAIL), problem)
        for run in runs:
            fresh = self._is_fresh(run)
            for problem in run.problems:
                if (key := (problem.id, problem.subject, problem.status)) in found:
                    continue
                if not fresh and problem.status is not Status.FAIL:
                    continue
                if not (
                    self._acknowledgements.answer_for(run, problem) or later.clear(run, problem)
                ):
                    if any(run.effort.level) and needs_its_load(run, problem):
                        again = f"Only {run.effort.run} or a longer run clears it."
                        problem = problem._replace(remedy=f"{problem.remedy} {again}".lstrip())
                    if problem.stays_with_the_host:
                        found[key] = problem._replace(remedy=f"{problem.remedy} {_OF_THE_HOST}")
                        continue
                    # Age alone fixes nothing, but an old failure is no ground for draining.
                    found[key] = problem if fresh else _aged(problem, self._now - run.time)
        problems = list(found.values())
        if any(problem.id == "busy" for problem in problems):
            tested = {uuid for run in current for uuid in tested_cards(run)}
            problems = [e for e in problems if e.id != "busy" or e.subject not in tested]
        if errors or not current:
            problems.append(_reporting_problem(name, runs, errors, self._now))
        return Host(name, runs, current, errors, cards, problems)

    def _of_cards(
        self, name: str, cards: Sequence[Card], current: Sequence[Run], later: LaterRuns
    ) -> Iterator[Problem]:
        """The lasting faults of the host's cards, and the failures that they have brought along."""
        last_runs = {card.uuid: run for run in current[::-1] for card in run.cards}
        for card in cards:
            last = last_runs[card.uuid]
            failures = self._failures.get(card.gpu_uuid or card.uuid, {}).values()
            for run, problem in sorted(failures, key=lambda each: not each[1].lasting):
                origin = self._aliases[run.host]
                if origin != name:
                    if last.time < run.time:  # it failed after it had left this host
                        continue
                    fresh = self._is_fresh(run)
                    if not problem.lasting and (not fresh or later.clear(run, problem)):
                        continue
                    summary = f"failed in {origin}: {problem.summary}"
                    problem = problem._replace(summary=summary)
                elif not problem.lasting:
                    continue
                outlived = problem.lasting and last is not run
                yield problem._replace(remedy=_ACKNOWLEDGE) if outlived else problem


def tested_cards(run: Run) -> Iterator[str]:
    """The UUIDs of the cards on which the run passed a check."""
    return (uuid for uuid, ids in run.passed.items() if not CHECK_IDS.isdisjoint(ids))


def _cards(runs: Sequence[Run]) -> list[Card]:
    """Each card as last seen, with the last speeds that there are."""
    cards: dict[str, Card] = {}
    taken: set[str] = set()
    surveyed: set[str] = set()  # GPUs of which a newer run has shown how MIG splits them now
    for run in runs:
        for card in run.cards:
            if newer := cards.get(card.uuid):
                if (card.rates or not newer.peer_group.model) and not newer.rates:
                    cards[card.uuid] = card._replace(pci_bus_id=newer.pci_bus_id)
            elif card.place not in taken and not (card.is_slice and card.gpu_uuid in surveyed):
                cards[card.uuid] = card
        taken.update(card.place for card in run.cards)
        if run.command == ACTIVE:
            surveyed.update(e.gpu.uuid for e in run.cards if run.has_every_slice or not e.is_slice)
    return list(cards.values())


def _when(age_s: float) -> str:
    return f"{age_text(age_s)} ago" if age_s >= 0 else f"{age_text(-age_s)} in the future"


def _aged(problem: Problem, age_s: float) -> Problem:
    summary = f"failed {_when(age_s)} and has not been cleared: {problem.summary}"
    return problem._replace(status=Status.UNKNOWN, summary=summary, remedy=AGAIN)


def _reporting_problem(
    host: str, runs: Sequence[Run], errors: Sequence[ParseError], now: float
) -> Problem:
    """Why a host with a damaged report, or without a current one, cannot be judged."""
    real = [run for run in runs if not run.rehearsal]
    remedy = AGAIN
    if errors:
        id, summary = DAMAGED, f"{errors[0].position} {errors[0].cause}"
    elif real:
        id, age_s = STALE, now - real[0].time
        summary = f"stale: the newest report is from {_when(age_s)}"
        remedy = f"{AGAIN[:-1]}, or raise --max-age." if age_s >= 0 else "Set the host's clock."
    elif runs:
        id, summary = "report.rehearsal", "only a rehearsal: the run had --inject"
    else:
        id, summary = MISSING, "no report"
        remedy = "See whether the host is up and whether cudadiag ran there."
    return Problem(id, Status.UNKNOWN, host, summary, remedy, Action.RETRY)
