"""What `devices` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cudadiag.backend.devices.model import Device, Node
from cudadiag.backend.devices.readings import R
from cudadiag.backend.devices.record import Reading
from cudadiag.backend.devices.sources import snapshot
from cudadiag.report import Metric, Result

if TYPE_CHECKING:
    from cudadiag.backend.devices.health.catalogue import ListedRule

_GAUGES: Sequence[tuple[str, str, Reading[Any]]] = (
    ("gpu_memory_total_bytes", "Memory of the GPU.", R.memory_total_bytes),
    ("gpu_memory_used_bytes", "Memory in use, without the driver's reserve.", R.memory_used_bytes),
    ("gpu_temperature_celsius", "Temperature of the GPU.", R.temperature_c),
    ("gpu_power_watts", "Power that the GPU draws.", R.power_w),
    ("gpu_ecc_corrected_errors", "Corrected errors since the driver loaded.", R.ecc_corrected),
    ("gpu_ecc_uncorrected_errors", "Uncorrected errors since it loaded.", R.ecc_uncorrected),
    ("gpu_pcie_replays", "PCIe replays since the driver loaded.", R.pcie_replays),
    ("gpu_nvlinks_up", "NVLinks that are active or asleep.", R.nvlink_up),
)


@dataclass(frozen=True, kw_only=True)
class Inventory(Result):
    """`gpus` are all of the node's, unless some were `selected`. `checked` is --check."""

    node: Node
    gpus: list[Device]
    selected: bool
    checked: bool
    history: Sequence[Metric] = ()

    lists_processes = True

    def data(self) -> object:
        return {**snapshot.data_of(self.node, self.gpus), "whole_node": not self.selected}

    def metrics(self) -> Iterator[Metric]:
        yield Metric("gpus", "GPUs that answer.", sum(not gpu.silent for gpu in self.gpus))
        for name, help, reading in _GAUGES:
            for gpu in self.gpus:
                if (value := gpu.get(reading)) is not None:
                    yield Metric(name, help, value, {"uuid": gpu.label})
        yield from self.history


@dataclass(frozen=True, kw_only=True)
class RuleList(Result):
    rules: "list[ListedRule]"
