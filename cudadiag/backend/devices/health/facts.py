"""The facts that the rules see: a GPU's readings, and what follows from them and its siblings."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cudadiag.backend.devices.architectures import least_capability, model_of
from cudadiag.backend.devices.events import CONTAINED_ERROR, Series
from cudadiag.backend.devices.load import PcieLink
from cudadiag.backend.devices.model import Device, Node
from cudadiag.backend.devices.readings import R
from cudadiag.backend.devices.record import Reading, Reason
from cudadiag.backend.nvidia import clock_events
from cudadiag.backend.nvidia.capability import AMPERE

if TYPE_CHECKING:
    from cudadiag.backend.devices.baseline import Model

T = TypeVar("T")
Default = TypeVar("Default")

_WORKSTATION = re.compile("GeForce|RTX(?!.*Server)|GTX|Quadro|TITAN|Graphics Device", re.IGNORECASE)
_OF_REMAPPING: Sequence[Reading[Any]] = (
    R.rows_corrected, R.rows_uncorrected, R.rows_pending, R.rows_failed, R.banks_without_spare_rows,
)  # fmt: skip
_NEEDS_ROOT = (R.sram_uncorrected, R.sram_threshold_exceeded)
_REFUSALS = (Reason.NO_PERMISSION, Reason.ERROR, Reason.NOT_READY)
_NOT_THERE = (Reason.UNSUPPORTED, Reason.OLD_DRIVER)
_UNCONTAINED_ERRORS = (48, 95, 140)
# The two flags of the fabric's health mask that make up its "limited capacity".
_LIMITING = ("degraded_bandwidth", "route_recovery")


class Missing(Exception):
    """A fact that a rule needs is not there. A reading has a `reason`, and may be `refused`.

    It `applies` unless this GPU has no such thing, so that no user would think it was checked.
    """

    def __init__(
        self, why: str, applies: bool = True, reason: Reason | None = None, refused: bool = False
    ) -> None:
        self.why = why
        self.reason = reason
        self.refused = refused
        self.applies = applies


class Unwatched(Missing):
    """The counters were read only once."""


class Derived(Generic[T]):
    """A fact that is computed from others, and goes by its function's name."""

    def __init__(self, compute: Callable[["Facts"], T], name: str = "") -> None:
        self.compute = compute
        self.name = name or compute.__name__


class Facts:
    """One GPU as a rule sees it. `facts[fact]` raises `Missing` if the fact is not there.

    `evidence` gathers what was asked for. `link` is set if the PCIe link was seen during a copy.
    `model` is what the site's baseline expects of the GPU.
    """

    def __init__(
        self, gpu: Device, node: Node, link: PcieLink | None = None, model: "Model | None" = None
    ) -> None:
        self.model = model
        self.gpu = gpu
        self.node = node
        self.link = link
        self.evidence: dict[str, object] = {}

    def __getitem__(self, fact: Reading[T] | Derived[T]) -> T:
        if isinstance(fact, Derived):
            value = fact.compute(Facts(self.gpu, self.node, self.link, self.model))
        else:
            value = self._read(fact)
        self.evidence[fact.name] = value
        return value

    def get(self, fact: Reading[T] | Derived[T], default: Default) -> T | Default:
        try:
            return self[fact]
        except Missing:
            return default

    @property
    def siblings(self) -> list[Device]:
        """The working GPUs of this model, this one included."""
        model = model_of(self.gpu)
        return [each for each in self.node.gpus if model_of(each) == model and not each.fault]

    def _read(self, reading: Reading[T]) -> T:
        gpu, of_remapping = self.gpu, reading in _OF_REMAPPING
        if of_remapping and _lacks_remapping(gpu):
            raise Missing(Reason.UNSUPPORTED.words, applies=False)
        if (value := gpu.get(reading)) is not None:
            return value
        reason = gpu.why_missing(reading)
        if of_remapping and gpu.mig_enabled and reason is Reason.UNSUPPORTED:
            raise Missing("unsupported under MIG")
        # NVML documents some readings as for root alone, so their refusal says nothing.
        normal = reason is Reason.NO_PERMISSION and reading in _NEEDS_ROOT
        raise Missing(
            reason.words, reason not in _NOT_THERE, reason, reason in _REFUSALS and not normal
        )


def before_ampere(gpu: Device) -> bool:
    return (least_capability(gpu) or AMPERE) < AMPERE


def _lacks_remapping(gpu: Device) -> bool:
    """Cards before Ampere have none, and may answer the query with zeros all the same."""
    return before_ampere(gpu) and not any(gpu.get(each) for each in _OF_REMAPPING)


def rise(counter: Reading[int]) -> Derived[int]:
    """How much a counter rose during --watch or a load."""

    def compute(f: Facts) -> int:
        if counter.name in (rises := f.gpu.rise or {}):
            return rises[counter.name]
        if f.gpu.rise_window_s:
            f[counter]  # raises with the counter's own reason, if it has one
        raise Unwatched("needs --watch")

    return Derived(compute, f"rise_{counter.name}")


def usual(reading: Reading[T]) -> Derived[T]:
    """The value that most of a GPU's siblings have."""

    def compute(f: Facts) -> T:
        values = [value for each in f.siblings if (value := each.get(reading)) is not None]
        if len(values) < 2:
            raise Missing("no sibling", applies=False)
        return Counter(values).most_common(1)[0][0]

    return Derived(compute, f"usual_{reading.name}")


def require(model: "Model | None", key: str) -> "Model":
    """The baseline's model, if it gives this setting."""
    if not (model and key in model.accepted):
        raise Missing(f"the baseline does not give '{key}'")
    return model


def unlike_baseline(key: str, fact: Reading[Any] | Derived[Any]) -> Callable[[Facts], bool]:
    """A rule's test. What the baseline accepts becomes the evidence `baseline`."""

    def test(f: Facts) -> bool:
        model = require(f.model, key)
        f.evidence["baseline"] = model.words(key)
        return not model.accepts(key, f[fact])

    return test


@Derived
def data_centre(f: Facts) -> bool:
    return not _WORKSTATION.search(f[R.name])


@Derived
def inforom_intact(f: Facts) -> bool:
    return Reason.INFOROM_CORRUPT not in f.gpu.missing.values() and f[R.inforom_valid]


@Derived
def clock_event_names(f: Facts) -> str:
    return clock_events.describe(f[R.clock_events])


@Derived
def fabric_fault_names(f: Facts) -> str:
    return ", ".join(each for each in f[R.fabric_faults] if each not in _LIMITING).replace("_", " ")


@Derived
def fabric_limited(f: Facts) -> bool:
    limiting = any(each in _LIMITING for each in f.get(R.fabric_faults, ()))
    return limiting or f[R.fabric_health] == "limited_capacity"


@Derived
def sram_uncorrected(f: Facts) -> int:
    """Under MIG each slice has the count, and the GPU may have none."""
    of_slices = sum(part.sram_uncorrected or 0 for part in f.gpu.slices)
    return max(of_slices, f.get(R.sram_uncorrected, 0)) if of_slices else f[R.sram_uncorrected]


@Derived
def contained(f: Facts) -> bool:
    """Whether the log shows that the uncorrected errors hit one program, and spoilt nothing else.

    One that was seen to happen is not excused, since the log may be from before it.
    """
    log, gpu = f.node.kernel_log, f.gpu
    codes = {
        event.code
        for event in (log.events if log else ())
        if event.series is Series.XID and event.pci_bus_id == gpu.pci_bus_id
        if not (event.restarted or event.quoted_by)
    }
    unwell = gpu.recovery_action not in (None, "none") or f.get(rise(R.ecc_uncorrected), 0)
    return CONTAINED_ERROR in codes and codes.isdisjoint(_UNCONTAINED_ERRORS) and not unwell


@Derived
def least_slowdown_ns(f: Facts) -> int:
    """A counter also rises by microseconds that cost nothing."""
    return round(1e9 * max(0.01, counting_s(f.get(R.rise_window_s, 0.0))))


def counting_s(window_s: float) -> float:
    """How much of a time a slowdown must take to count: a hundredth, or a second."""
    return min(window_s / 100, 1.0)


@Derived
def fabric_state(f: Facts) -> str:
    """The driver does not join a vGPU host's GPUs to the fabric, and stops when MIG comes on."""
    state = f[R.fabric_state]
    if f.gpu.virtualization == "host_vgpu":
        raise Missing("a vGPU host does not join it", applies=False)
    if f.gpu.mig_enabled and state != "completed":
        raise Missing("MIG keeps the GPU off it", applies=False)
    return state


@Derived
def just_booted(f: Facts) -> bool:
    return f.node.just_booted


@Derived
def long_up(f: Facts) -> bool:
    """Without persistence mode, a GPU joins the fabric anew whenever a program wakes it."""
    return f.node.system.uptime_s is not None and not f[just_booted] and f[R.persistence_mode]
