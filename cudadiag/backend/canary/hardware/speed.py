"""Judges speed: against the model's floor, an SM against its siblings, a GPU against its peers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from cudadiag.backend.canary.bounds import Bounds
from cudadiag.backend.canary.hardware import expectation
from cudadiag.backend.canary.hardware.catalogue import Check
from cudadiag.backend.canary.hardware.details import MemoryDetail
from cudadiag.backend.canary.hardware.observed import Observed
from cudadiag.backend.nvidia.boards import BOARDS
from cudadiag.backend.nvidia.clock_events import APPLICATION_CLOCKS, IDLE
from cudadiag.phrases import and_more, counted, rate_text
from cudadiag.report import Action, Finding, NotChecked, Status

if TYPE_CHECKING:
    from cudadiag.backend.devices.baseline import Model

_REMEDY = "Check its cooling, power supply and clocks, then test again."

# Shares of a healthy speed. Healthy cards differ by a few percent, and lose up to a tenth more
# when a long load holds them at their power limit.
FLOOR = Bounds(lower=0.7)
PEERS_FAIL = Bounds(lower=0.75)
PEERS_WARN = Bounds(lower=0.87)
# Copies share switches and the host's memory with other GPUs, so only a collapse is a sign.
TRANSFER_FLOOR = Bounds(lower=0.2)
# What follows from a card's attributes may be off by half on a model that we never measured.
EXPECTED = Bounds(lower=1 / 3)
# Of the top clock. Drivers do not always name a locked clock as the reason.
_SET_CLOCK_SHARE, _LOW_CLOCK_SHARE = 0.97, 0.6
_LEAST_SAMPLES = 5
# In a burn-in the tensor cores share the power limit with the memory.
_BESIDE_MEMORY = 0.75
# Of the median SM's time. Healthy SMs keep within 1%.
SM_LAG = Bounds(upper=1.25)


def power_limit_w(observed: Observed) -> float:
    return (observed.load and observed.load.power_limit_w) or 0.0


def locked_mhz(observed: Observed) -> int | None:
    """The top clock under load, if a setting keeps it well under the card's own."""
    load, chip = observed.load, observed.chip
    if not (load and chip and load.highest_sm_clock_mhz and chip.sm_clock_hz):
        return None
    share = 1e6 * load.highest_sm_clock_mhz / chip.sm_clock_hz
    if load.samples_with(APPLICATION_CLOCKS):
        return load.highest_sm_clock_mhz if share < _SET_CLOCK_SHARE else None
    unexplained = load.samples >= _LEAST_SAMPLES and not load.samples_with(~IDLE)
    return load.highest_sm_clock_mhz if unexplained and share < _LOW_CLOCK_SHARE else None


def why_not_comparable(observed: Observed, at_its_limits: bool = False) -> str:
    """Why this GPU's speed says nothing about its health, if so.

    `at_its_limits` is for a comparison with cards that have the same power limit and clock.
    """
    if not (load := observed.load):
        return "the run did not finish"
    reasons = {
        "it is a MIG slice": observed.target.mig,
        "it is shared": observed.shared,
        "its power is capped": observed.target.power_capped and not at_its_limits,
        "its power limit is unknown": not load.power_limit_w,
        "its clocks are set by hand": locked_mhz(observed) and not at_its_limits,
        "mma.sync was asked for": observed.plan.mma_sync,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def judge(
    observed: Observed, everyone: Sequence[Observed], model: "Model | None"
) -> Iterator[Finding]:
    """`model` is the baseline's, and says which limits the site intends."""
    if observed.rates:
        yield _against_floors(observed)
        yield from _limits(observed, model)
        yield from _slow_sms(observed)
        yield from _against_peers(observed, everyone)


def not_checked(observed: Observed) -> Iterator[NotChecked]:
    if observed.rates and (reason := why_not_comparable(observed)):
        yield NotChecked("speed", observed.target.uuid, f"no floor applies: {reason}")
    elif observed.rates and not _floors(observed):
        reason = "this model has no measured floor, so only FP32 and memory are held to a loose one"
        yield NotChecked("speed", observed.target.uuid, reason)


def _floors(observed: Observed) -> dict[Check, float]:
    """What a healthy card sustains, if this one is built and powered like one that was measured."""
    board = BOARDS.get(observed.target.pci_device_id)
    if not board or board.sm_count != observed.sm_total:
        return {}
    if not observed.target.power_capped and power_limit_w(observed) < (board.power_limit_w or 0):
        return {}
    with_memory = any(check.detail is MemoryDetail for check in observed.plan.checks)
    hot_share = _BESIDE_MEMORY if observed.plan.burns and with_memory else 1.0
    return {
        check: rate * (hot_share if check.hot else 1.0)
        for check in observed.rates
        for measured, rate in check.floor
        if measured == board
    }


def _shares(observed: Observed) -> tuple[dict[Check, float], str]:
    """Each rate against the best standard there is, and that standard in words."""
    if floors := _floors(observed):
        standard = f"an {BOARDS[observed.target.pci_device_id].name}"
    else:
        floors, standard = expectation.rates(observed), "what its size and clocks promise"
    return {check: observed.rates[check] / rate for check, rate in floors.items()}, standard


def _against_floors(observed: Observed) -> Finding:
    id, (shares, standard) = "speed.floor", _shares(observed)
    if reason := why_not_comparable(observed):
        limited = not why_not_comparable(observed, at_its_limits=True)
        if slow := _slower_than_its_limits(observed, shares) if limited else []:
            return verdict(observed, id, Status.WARN, shares, slow, standard)
        return observed.finding(id, Status.SKIP, f"no floor applies: {reason}")
    if not shares:
        return observed.finding(id, Status.SKIP, "no floor is known for this model")
    bounds, if_slow = (FLOOR, Status.FAIL) if _floors(observed) else (EXPECTED, Status.WARN)
    slow = [check for check in _own(shares) if not bounds.hold(shares[check])]
    slow_copies = [check for check, share in shares.items() if not TRANSFER_FLOOR.hold(share)]
    status = if_slow if slow else Status.WARN if slow_copies else Status.PASS
    return verdict(observed, id, status, shares, slow or slow_copies, standard)


def _slower_than_its_limits(observed: Observed, shares: Mapping[Check, float]) -> list[Check]:
    """The checks that are far slower than even a power cap and a locked clock would explain."""
    allowed, default_w = 1.0, observed.target.default_power_w
    if observed.target.power_capped and default_w:
        allowed *= power_limit_w(observed) / default_w
    if observed.chip and (clock_mhz := locked_mhz(observed)):
        allowed *= 1e6 * clock_mhz / observed.chip.sm_clock_hz
    return [
        check
        for check, share in shares.items()
        if not (EXPECTED if check.own_speed else TRANSFER_FLOOR).hold(share / allowed)
    ]


def _limits(observed: Observed, model: "Model | None") -> Iterator[Finding]:
    """A setting that somebody may have forgotten, with what it costs."""
    target, chip, limit_w = observed.target, observed.chip, power_limit_w(observed)
    settings, undo = [], []
    evidence: dict[str, float] = {}

    def forgotten(key: str, value: float) -> bool:
        return bool(value) and not (model and model.accepts(key, value))

    if target.power_capped and target.default_power_w and forgotten("power_limit_w", limit_w):
        settings.append(f"power is capped at {limit_w:g} W of {target.default_power_w:g}")
        undo.append(f"'nvidia-smi -pl {target.default_power_w:g}'")
        evidence |= {"power_limit_w": limit_w, "power_default_limit_w": target.default_power_w}
    if chip and forgotten("locked_clock_mhz", clock_mhz := locked_mhz(observed) or 0):
        settings.append(f"the clock is held at {clock_mhz} MHz of {chip.sm_clock_hz / 1e6:.0f}")
        undo.append("'nvidia-smi -rgc' or '-rac'")
        evidence |= {"sm_clock_mhz": clock_mhz, "sm_clock_max_mhz": chip.sm_clock_hz / 1e6}
    if not settings:
        return
    summary, (shares, standard) = ", and ".join(settings), _shares(observed)
    if (own := _own(shares)) and not (observed.shared or target.mig):
        worst = min(own, key=shares.__getitem__)
        cost = f"{worst.id} ran at {shares[worst]:.0%} of {standard}"
        summary += f": {cost}" if shares[worst] < 1 else ": it costs speed only under a longer load"
        evidence["least_share"] = round(shares[worst], 3)
    remedy = f"Undo it with {' and '.join(undo)}. If the site intends it, list it in a --baseline."
    yield observed.finding("speed.limits", Status.WARN, summary, remedy, Action.CONFIGURE, evidence)


def _own(rates: Mapping[Check, float]) -> list[Check]:
    """The checks whose speed depends on the GPU alone."""
    return [check for check in rates if check.own_speed]


def _against_peers(observed: Observed, everyone: Sequence[Observed]) -> Iterator[Finding]:
    def kind(each: Observed) -> tuple[object, ...]:
        return each.target.pci_device_id, each.sm_total, power_limit_w(each)

    comparable = [each for each in everyone if each.rates and not why_not_comparable(each)]
    if not any(each is observed for each in comparable):
        return
    peers = [
        each.rates for each in comparable if each is not observed and kind(each) == kind(observed)
    ]
    shares = {}
    for check in _own(observed.rates):
        if theirs := sorted(rates[check] for rates in peers if check in rates):
            shares[check] = observed.rates[check] / theirs[len(theirs) // 2]
    if shares:
        failing = [check for check, share in shares.items() if not PEERS_FAIL.hold(share)]
        lagging = [check for check, share in shares.items() if not PEERS_WARN.hold(share)]
        status = Status.FAIL if failing else Status.WARN if lagging else Status.PASS
        others = f"the node's {counted(len(peers), 'other')}"
        yield verdict(observed, "speed.gpu", status, shares, failing or lagging, others)


def verdict(
    observed: Observed,
    id: str,
    status: Status,
    shares: Mapping[Check, float],
    slow: Sequence[Check],
    standard: str,
) -> Finding:
    evidence = {check.id: round(share, 3) for check, share in shares.items()}
    worst = min(slow or _own(shares) or shares, key=shares.__getitem__)
    if not slow:
        summary = f"at least {shares[worst]:.0%} of {standard}"
        return observed.finding(id, status, summary, evidence={"shares": evidence})
    summary = (
        f"slow: {worst.id} at {shares[worst]:.0%} of {standard} "
        f"({rate_text(observed.rates[worst])} {worst.unit})"
    )
    summary += and_more(len(slow) - 1, "check")
    return observed.finding(
        id, status, summary, _REMEDY, Action.RETRY, evidence={"shares": evidence}
    )


def _slow_sms(observed: Observed) -> Iterator[Finding]:
    lags = [
        (lag, sm, check.id)
        for check, result in observed.results.items()
        if not result.wrong  # recording faults slows an SM
        for sm, lag in result.sm_lag.items()
    ]
    if not lags:
        return
    lag, sm, id = max(lags)
    if observed.shared:
        yield observed.finding("speed.sm", Status.SKIP, "SMs are not compared: it is shared")
    elif SM_LAG.hold(lag):
        yield observed.finding(
            "speed.sm", Status.PASS, f"every SM within {lag - 1:.1%}", evidence={"lag": lag}
        )
    else:
        slow = sorted({sm for lag, sm, _ in lags if not SM_LAG.hold(lag)})
        summary = f"slow: SM {sm} takes {lag:.2f} times as long as its siblings in {id}"
        yield observed.finding(
            "speed.sm",
            Status.FAIL,
            summary,
            _REMEDY,
            Action.RETRY,
            {"sm": sm, "lag": lag, "slow_sms": slow},
        )
