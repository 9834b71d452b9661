"""What `canary run` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from cudadiag.backend.canary.hardware.observed import Observed
from cudadiag.backend.canary.hardware.peers import PeerRate
from cudadiag.backend.canary.hardware.plan import Plan
from cudadiag.backend.canary.hardware.timeline import Point
from cudadiag.backend.devices.selection.targets import Target
from cudadiag.report import OPTIONAL, PRIVATE, Finding, Metric, Result, Status, worst


@dataclass(frozen=True, slots=True)
class TestedGpu:
    uuid: str
    name: str
    pci_bus_id: str
    pci_device_id: str | None
    compute_capability: str
    status: Status
    sm_total: int | None
    sm_covered: int
    memory_total_bytes: int | None
    memory_tested_bytes: int
    rates: dict[str, float]
    rates_comparable: bool
    timeline: Sequence[Point] | None = field(metadata=OPTIONAL)
    observed: Observed = field(metadata=PRIVATE)
    gpu_uuid: str
    serial: str | None
    vbios: str | None
    power_limit_w: float | None
    power_capped: bool
    clocks_locked: bool
    locked_clock_mhz: int | None
    rates_comparable_at_limits: bool
    nvlinks: int | None


def status_of(target: Target, findings: Sequence[Finding]) -> Status:
    return worst(each.status for each in findings if each.subject in (target.uuid, target.gpu_uuid))


@dataclass(frozen=True, kw_only=True)
class CanaryRun(Result):
    """`gpus_present` counts the node's GPUs, though a run that is `confined` may not see them all.

    Only a run of the `whole_node` judges GPUs that the driver does not list. `history` has the
    gauges of --state.
    """

    plan: Plan
    gpus: Sequence[TestedGpu]
    gpus_present: int
    confined: bool
    whole_node: bool
    peers: Sequence[PeerRate] = ()
    history: Sequence[Metric] = ()

    def reference(self) -> str:
        return f"seed {self.plan.seed}" if self.gpus else ""

    def data(self) -> object:
        return {
            "seed": self.plan.seed,
            "level": "full" if self.plan.full else "quick",
            "duration_s": self.plan.duration_s or None,
            "injected": sorted(self.plan.inject),
            "left_out": self.plan.left_out,
            "shared": self.plan.shared,
            "mma_sync": self.plan.mma_sync,
            "gpus_present": self.gpus_present,
            "confined": self.confined,
            "whole_node": self.whole_node,
            "gpus": self.gpus,
            "peers": self.peers,
        }

    def metrics(self) -> Iterator[Metric]:
        yield from self.history
        for pair in self.peers:
            ends, help = {"uuid": pair.sender, "to": pair.receiver}, "Copies to another GPU."
            yield Metric("peer_bytes_per_second", help, round(1e9 * pair.gb_per_s), ends)
        for gpu in self.gpus:
            uuid = {"uuid": gpu.uuid}
            injected = bool(self.plan.inject)
            yield Metric("injected", "1 if a fault was injected on purpose.", injected, uuid)
            yield Metric("sms_covered", "SMs that ran every check.", gpu.sm_covered, uuid)
            yield Metric(
                "memory_tested_bytes", "Device memory verified.", gpu.memory_tested_bytes, uuid
            )
            for check, result in gpu.observed.results.items():
                labels = {**uuid, "check": check.id}
                yield Metric("wrong_words", "Words that a check found wrong.", result.wrong, labels)
                if rate := gpu.observed.rates.get(check):
                    noun = "bytes" if check.unit == "GB/s" else "operations"
                    value = round(rate / check.rate(1))
                    yield Metric(f"{noun}_per_second", f"Verified {noun}.", value, labels)
