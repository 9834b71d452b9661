"""A node and its devices. NVML, an nvidia-smi dump and our own JSON all become this."""

from collections.abc import Iterator
from dataclasses import dataclass

from cudadiag.backend.devices.events import KernelLog
from cudadiag.backend.devices.readings import OF_GPUS, R, Readings, System
from cudadiag.backend.devices.record import FAULTS, Reason
from cudadiag.backend.nvidia.identity import CudaOrdinal, DeviceUuid, NvmlIndex, PciAddress
from cudadiag.backend.process.outcome import Failure
from cudadiag.errors import InputError
from cudadiag.report import Basis

DUMP_AGAIN = "Make it again with 'nvidia-smi -q -x > FILE', and attach the file whole."
_MOST_DEVICES = 256
_BOOTING_S = 600
# A file that hides or omits a name says nothing against the GPU.
_LEFT_OUT = (Reason.MASKED, Reason.NOT_READ)


class Device(Readings):
    """A GPU, or a MIG slice if it has a parent.

    `hidden` says that CUDA does not show it. With neither that nor an ordinal, it is not known.
    """

    def __init__(self, *sources: Readings) -> None:
        super().__init__(*sources)
        self.index: NvmlIndex | None = None
        self.parent: Device | None = None
        self.slices: list[Device] = []
        self.ordinal: CudaOrdinal | None = None
        self.hidden = False
        self.attributes: dict[str, int] = {}

    def updated(self, *later: Readings) -> "Device":
        """A copy of a GPU, with these readings over its own."""
        copy = Device(self, *later)
        copy.index, copy.slices = self.index, self.slices
        return copy

    def add_slice(self, part: "Device") -> None:
        part.parent = self
        self.slices.append(part)

    def lack_the_rest(self, reason: Reason) -> None:
        """Give one reason for all of a GPU's readings that were not reached."""
        for reading in OF_GPUS:
            self.lack(reading, reason)

    @property
    def gpu(self) -> "Device":
        return self.parent or self

    @property
    def identity(self) -> DeviceUuid | None:
        return DeviceUuid.parse(self.uuid) if self.uuid else None

    @property
    def pci(self) -> PciAddress | None:
        return PciAddress.parse(self.gpu.pci_bus_id) if self.gpu.pci_bus_id else None

    @property
    def old_name(self) -> str | None:
        """A slice's name before driver 470, and the only one that a dump gives it."""
        parts = (self.gpu.uuid, self.gpu_instance, self.compute_instance)
        return None if None in parts else "MIG-{}/{}/{}".format(*parts)

    @property
    def label(self) -> str:
        """The most lasting name that is known."""
        return str(self.uuid or self.old_name or self.pci or self.gpu.index or "a GPU")

    @property
    def place(self) -> str:
        """A short name for tables, which is a selector too."""
        place = str(self.gpu.index or (self.pci and self.pci.short) or self.gpu.label[:12])
        return f"{place}:{self.mig_index}" if self.parent and self.gpu.index else place

    @property
    def fault(self) -> Reason | None:
        """What keeps the whole GPU from working."""
        reasons = set(self.gpu.missing.values())
        return next((reason for reason in FAULTS if reason in reasons), None)

    @property
    def silent(self) -> Reason | None:
        """Why the GPU cannot be worked on or vouched for: a fault, a deadline, or no name."""
        if Reason.LATE in self.gpu.missing.values():
            return self.fault or Reason.LATE
        nameless = None if self.gpu.uuid else self.gpu.why_missing(R.uuid)
        return self.fault or (None if nameless in _LEFT_OUT else nameless)


def refuse_too_many(devices: int, path: str) -> None:
    if devices > _MOST_DEVICES:
        raise InputError(f"holds more than {_MOST_DEVICES} GPUs and slices", subject=path)


def is_placeholder(uuid: str) -> bool:
    """Whether someone typed it over the real one. That would have a dozen different digits."""
    return len(set(uuid[4:]) - {"-"}) <= 3


@dataclass(slots=True)
class Node:
    """`source` is the file that it was read from, and empty for this machine.

    `ordinals_basis` says whether the driver or our model of it gave the ordinals, if either
    did. A failure is that of the child that asked NVML, CUDA or NVRTC. `log_text` is a ticket
    that holds a kernel log, which is parsed only if it is to be judged.
    """

    gpus: list[Device]
    system: System
    source: str = ""
    ordinals_basis: Basis | None = None
    nvml_failure: Failure | None = None
    cuda_failure: Failure | None = None
    nvrtc_failure: Failure | None = None
    kernel_log: KernelLog | None = None
    log_text: bytes | None = None

    def devices(self) -> Iterator[Device]:
        for gpu in self.gpus:
            yield gpu
            yield from gpu.slices

    @property
    def undescribed(self) -> int:
        """How many of the driver's GPUs a file leaves out."""
        return max(0, (self.system.gpu_count or 0) - len(self.gpus))

    @property
    def without_dump(self) -> bool:
        """Whether it comes from a log or an error line, which do not list the node's GPUs."""
        described = any(
            gpu.values.keys() - {R.pci_bus_id.name, R.inforom_valid.name} for gpu in self.gpus
        )
        no_driver = self.nvml_failure or self.system.nvml_error is not None
        return bool(self.source) and self.system.gpu_count is None and not (described or no_driver)

    @property
    def just_booted(self) -> bool:
        """Whether Fabric Manager may still be starting, which takes minutes on a large board."""
        return self.system.uptime_s is not None and self.system.uptime_s < _BOOTING_S

    @property
    def confined(self) -> bool:
        """Whether a container or a scheduler may keep some of the node's GPUs out of the list."""
        return bool(self.system.container) or self.system.cuda_visible_devices is not None

    @property
    def environment(self) -> dict[str, str]:
        system = self.system
        versions = {
            "driver": system.driver_version,
            "cuda": system.cuda_version,
            "nvrtc": system.nvrtc_version,
        }
        return {name: version for name, version in versions.items() if version is not None}

    def of_another_model(self, address: str) -> bool:
        """Of a card on the bus: it may be an old one for a display, which the driver turns down."""
        model = (self.system.pci_device_ids or {}).get(address)
        listed = {gpu.pci_device_id for gpu in self.gpus} - {None}
        return model is not None and bool(listed) and model not in listed

    def number(self, visible: list[Device], basis: Basis) -> None:
        """Record what CUDA shows, in its order. A GPU in MIG mode shows through its slices."""
        self.ordinals_basis = basis
        for number, device in enumerate(visible):
            device.ordinal = CudaOrdinal(number)
        for device in self.devices():
            shown = any(each.ordinal for each in (device, *device.slices))
            device.hidden = not shown and not device.fault
