"""What one `canary run` is to do."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from cudadiag.backend.canary.hardware import catalogue
from cudadiag.backend.canary.hardware.catalogue import Check, Scope, select
from cudadiag.backend.canary.hardware.details import MemoryDetail
from cudadiag.backend.devices.selection.targets import Target
from cudadiag.backend.process.supervisor import DEFAULT_TIMEOUT_S
from cudadiag.errors import InputError

_QUICK_LOAD_S = 0.0045
_FULL_LOAD_S = 0.03
_FULL_PASSES = 20
_FULL_TIMEOUT_S = 60.0
_REPLAYED_HEAT_S = 5
_LONGEST_TURN_S = 10.0


def fresh_seed() -> int:
    return int.from_bytes(os.urandom(4))


@dataclass(frozen=True)
class Plan:
    checks: Sequence[Check] = catalogue.CHECKS
    seed: int = field(default_factory=fresh_seed)
    full: bool = False
    duration_s: float = 0.0
    timeout_s: float = DEFAULT_TIMEOUT_S
    inject: frozenset[str] = frozenset()
    shared: bool = False
    brief: bool = False
    """Passes as short as the quick level's, whatever the level."""

    def checks_for(self, target: Target, partners: Sequence[Target] = ()) -> list[Check]:
        return [each for each in self.checks if not each.why_not(target.capability, bool(partners))]

    @property
    def left_out(self) -> list[str]:
        """The checks that --only did not choose."""
        chosen = {check.id for check in self.checks}
        return [check.id for check in catalogue.CHECKS if check.id not in chosen]

    @property
    def mma_sync(self) -> bool:
        return any(check.tensor_path for check in self.checks)

    @property
    def kind(self) -> str:
        """Speeds compare only within a kind of run."""
        return "burn-in" if self.duration_s else "full" if self.full else "quick"

    @property
    def long(self) -> bool:
        """Whether each pass does several times the quick level's work."""
        return (self.full or bool(self.duration_s)) and not self.brief

    @property
    def lengthy(self) -> bool:
        """Whether it lasts too long for another run to wait for its turn."""
        return self.duration_s > _LONGEST_TURN_S if self.duration_s else self.full

    @property
    def burns(self) -> bool:
        """Whether the hot checks take most of the time."""
        return self.long and bool(self.duration_s) and any(check.hot for check in self.checks)

    @property
    def load_s(self) -> float:
        """How long a check that goes by the clock loads the GPU in one pass."""
        return _FULL_LOAD_S if self.long else _QUICK_LOAD_S

    def fraction_done(self, passes: float, elapsed_s: float) -> float:
        """The run ends when this reaches 1, once every check has had a pass."""
        if self.duration_s:
            return elapsed_s / self.duration_s
        if self.full:
            # A slow card makes fewer passes rather than miss the deadline.
            return max(passes / _FULL_PASSES, elapsed_s / (0.75 * self.timeout_s))
        return passes

    def replay(self, check: Check, uuids: Sequence[str], faulty_pass: int) -> str:
        only, heat_s = [check], _REPLAYED_HEAT_S * (self.burns and check.hot)
        if self.burns and check.detail is MemoryDetail and faulty_pass:
            # That pass held its pattern through the heat, and a cell may take as long again.
            only += (each for each in self.checks if each.hot)
            heat_s, faulty_pass = math.ceil(self.duration_s), 0
        words = ["cudadiag canary run", *(f"--gpu {uuid}" for uuid in uuids)]
        words.append(
            f"--only {','.join(each.id for each in only)} --seed {self.seed + faulty_pass}"
        )
        options = {
            "--level full": self.full or (self.long and check.scope is Scope.GPU and not heat_s),
            f"--duration {heat_s}": heat_s,
            "--shared": self.shared,
            "--mma-sync": check.tensor_path,
            f"--inject {check.id}": check.id in self.inject and not faulty_pass,
        }
        return " ".join(words + [option for option, given in options.items() if given])


def make_plan(
    only: Sequence[str] = (),
    inject: Sequence[str] = (),
    seed: int | None = None,
    full: bool = False,
    duration_s: float | None = None,
    timeout_s: float | None = None,
    shared: bool = False,
    mma_sync: bool = False,
) -> Plan:
    checks = select(only, "--only") or catalogue.CHECKS
    injected = select(inject, "--inject")
    if left_out := [check.id for check in injected if check not in checks]:
        raise InputError(
            f"--only leaves out {left_out[0]}", "Name it in --only too.", subject="--inject"
        )
    duration_s = duration_s or 0.0
    if duration_s and all(check.scope is Scope.PAIR for check in checks):
        remedy = "It runs once, at the end. Name a check of each GPU in --only too."
        raise InputError(f"{checks[0].id} cannot fill a burn-in", remedy, subject="--duration")
    if timeout_s is not None and timeout_s <= duration_s:
        raise InputError(
            f"{timeout_s:g} s would cut short a --duration of {duration_s:g} s",
            "Leave --timeout out, or make it longer.",
            subject="--timeout",
        )
    return Plan(
        [check._replace(tensor_path="MMA") for check in checks] if mma_sync else checks,
        fresh_seed() if seed is None else seed,
        full,
        duration_s,
        timeout_s or duration_s + (_FULL_TIMEOUT_S if full else DEFAULT_TIMEOUT_S),
        frozenset(check.id for check in injected),
        shared,
    )
