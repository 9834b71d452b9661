"""What a later check must do to clear a problem. A card's history and a summary both go by it."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from cudadiag.backend.devices.events import Series
from cudadiag.backend.devices.health.engine import COUNTERS, OF_A_RISE
from cudadiag.backend.devices.health.rules import AREAS, LOAD_FINDINGS, RULES
from cudadiag.report import Status

_MUST_PASS_AGAIN = frozenset((
    "node.count", "baseline.gpus", "baseline.driver", "speed.floor", "speed.sm", "speed.gpu",
    "speed.baseline", *LOAD_FINDINGS.values(),
))  # fmt: skip
"""A run may leave these out and still pass, so its pass alone does not show them fixed."""
HOST_IS_SUSPECT = "the host is suspect, since every GPU's copies were"
_OF_THE_LOG = (Series.XID, Series.SXID, "log")
_SEEN_AT_REST = (*AREAS, *_OF_THE_LOG, "gpu")
_GROWING_WITH_LOAD = ("speed", "burn", "temperature", "nvlink")
# These few of those areas are the same under any load.
_STATES = ("speed.limits", "nvlink.down", "nvlink.none")
_UNDER_LOAD_AS = {
    id: LOAD_FINDINGS[rule.area]
    for rule in RULES
    if rule.area in LOAD_FINDINGS and rule.status is Status.FAIL
    for id in (rule.id, rule.area)
}
_WITHOUT_TRAFFIC = frozenset(("nvlink.traffic", "transfer.peer"))


class Effort(NamedTuple):
    """How hard a run works a card. Levels sort as quick, full, and burn-ins by their length.

    `left_out` has the checks that --only did not choose, `options` the other options that spare
    a part of the card, and `gaps` the ids that the run could not check on it.
    """

    duration_s: float = 0.0
    full: bool = False
    left_out: frozenset[str] = frozenset()
    options: frozenset[str] = frozenset()
    gaps: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, duration_s: float, full: bool, left_out: Iterable[str], **options: bool
    ) -> "Effort":
        given = frozenset(name for name, value in options.items() if value)
        return cls(duration_s, full and not duration_s, frozenset(left_out), given)

    @property
    def level(self) -> tuple[float, bool]:
        return self.duration_s, self.full

    @property
    def run(self) -> str:
        """The lightest whole run of this level, as its command line."""
        option = f" --duration {self.duration_s:g}" if self.duration_s else " --level full"
        return f"'cudadiag canary run{option * any(self.level)}'"

    def joined(self, other: "Effort") -> "Effort":
        """The least that does as much as either."""
        return Effort(
            *max(self.level, other.level),
            self.left_out & other.left_out,
            self.options & other.options,
            self.gaps & other.gaps,
        )


class Look(NamedTuple):
    """What one check saw of one card. `found` has the ids that need attention.

    A check at rest has no `run`. One that is `in_doubt` could not tell, and one that is `partial`
    may not have had every MIG slice.
    """

    run: Effort | None
    passed: Collection[str]
    found: Collection[str]
    gaps: frozenset[str]
    in_doubt: bool
    partial: bool
    read_log: bool
    had_baseline: bool

    def bar_for(self, id: str, failed: bool) -> Effort | None:
        """What a later run is held to, for a problem that this check found."""
        if self.run is None:
            return None
        bar = self.run._replace(gaps=self.gaps)
        return bar if needs_as_much(id, failed, bar) else bar._replace(duration_s=0.0, full=False)

    def clears(self, id: str, failed: bool, bar: Effort | None) -> bool:
        """Whether this check would have found the problem if it were still there, and did not."""
        if id in self.found or "gpu.state" in self.gaps or self.is_lighter(id, failed, bar):
            return False
        if id in self.passed or id in _MUST_PASS_AGAIN:
            return id in self.passed
        if self._is_blind_to(id):
            return False
        if _area(id) in _OF_THE_LOG:
            return self.read_log
        if _area(id) == "baseline":
            return self.had_baseline
        if bar is None or not _needs_load(id):
            return True
        if failed:
            return self._runs_the_checks_of(bar)
        return self.run is not None and not self.in_doubt and id not in self.run.left_out

    def is_lighter(self, id: str, failed: bool, bar: Effort | None) -> bool:
        """Whether this check does less than the run that found the problem, where it matters."""
        loaded = bar is not None and needs_as_much(id, failed, bar)
        if bar is None or not (loaded or (failed and _needs_load(id))):
            return False
        if self.run is None or self.partial or not self.run.options <= bar.options:
            return True
        if id in LOAD_FINDINGS.values():
            lost = map(_UNDER_LOAD_AS.get, self.gaps - bar.gaps)
            if self.in_doubt or id in lost:
                return True
        had_traffic = _area(id) == "nvlink" and not _WITHOUT_TRAFFIC & bar.gaps
        if had_traffic and _WITHOUT_TRAFFIC & self.gaps:
            return True
        return loaded and (self.run.level < bar.level or not self._runs_the_checks_of(bar))

    def _runs_the_checks_of(self, bar: Effort) -> bool:
        return self.run is not None and not self.in_doubt and self.run.left_out <= bar.left_out

    def _is_blind_to(self, id: str) -> bool:
        if id in OF_A_RISE:
            return id in self.gaps or COUNTERS in self.gaps
        if _area(id) == "fabric" and "fabric.starting" in self.found:
            return True
        return id in self.gaps or (_area(id) in AREAS and _area(id) in self.gaps)


def skipped(id: str, status: Status, evidence: Mapping[str, Any]) -> Iterable[str]:
    """What a finding says it did not check. `not_checked` omits what a card seems to lack."""
    if isinstance(ids := evidence.get("not_checked"), dict):
        return ids
    return (id,) if status is Status.SKIP else ()


def ends(subject: str) -> list[str]:
    """The cards that a gap is of, which are two for a transfer."""
    return subject.split(" to ")


def _area(id: str) -> str:
    return id.partition(".")[0]


def is_plain_state(id: str, bar: Effort | None) -> bool:
    """Whether any check reads this failure from the card itself."""
    loaded = bar is not None and needs_as_much(id, True, bar)
    return not (loaded or _needs_load(id) or _area(id) in _OF_THE_LOG)


def _needs_load(id: str) -> bool:
    """Whether only `canary run` can make this finding on a card."""
    return _area(id) not in _SEEN_AT_REST


def needs_as_much(id: str, failed: bool, effort: Effort) -> bool:
    """Whether a lighter run may miss what a run of this effort found on a card.

    Heat, speed and errors on a link depend on the load, and a card may hang only after an hour.
    """
    if _area(id) in _GROWING_WITH_LOAD:
        return id not in _STATES
    return failed and bool(effort.duration_s) and _needs_load(id)
