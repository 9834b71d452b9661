"""The readings of a device and of its host, whatever their source.

The names are keys of the JSON report.
"""

from typing import Any, TypedDict

from cudadiag.backend.devices.record import Reading, Record, declared
from cudadiag.backend.inputs.fields import (
    count,
    flag,
    integer_in,
    list_of,
    quantity,
    table_of,
    text,
)
from cudadiag.backend.nvidia.capability import Capability
from cudadiag.backend.nvidia.identity import DeviceUuid, PciAddress

_degrees = integer_in(-(2**31), 2**32 - 1)


class Process(TypedDict):
    pid: int
    name: str | None
    memory_bytes: int | None


def uuid_text(value: Any) -> str:
    kind = "MIG" if text(value).upper().startswith("MIG-") else "GPU"
    return f"{kind}-{DeviceUuid.parse(value)}"


def bus_id(value: Any) -> str:
    return PciAddress.parse(text(value)).bus_id


def _capability(value: Any) -> Capability:
    if len(pair := list_of(count)(value)) != 2:
        raise ValueError("a major and a minor number")
    return Capability(*pair)


def _process(value: Any) -> Process:
    if not isinstance(value, dict):
        raise ValueError("a process")
    name, size = value.get("name"), value.get("memory_bytes")
    return {
        "pid": count(value.get("pid")),
        "name": None if name is None else text(name),
        "memory_bytes": None if size is None else count(size),
    }


class Readings(Record):
    """Of a GPU or a MIG slice."""

    uuid = Reading(uuid_text)
    name = Reading(text)
    memory_total_bytes = Reading(count)
    memory_used_bytes = Reading(count)
    compute_processes = Reading(list_of(_process))
    mps_processes = Reading(list_of(_process))
    graphics_processes = Reading(list_of(_process))

    # Of MIG slices alone
    mig_index = Reading(count)
    gpu_instance = Reading(count)
    compute_instance = Reading(count)
    sm_count = Reading(count)

    # Identity and modes
    pci_bus_id = Reading(bus_id)
    capability = Reading(_capability)
    pci_device_id = Reading(count)
    minor_number = Reading(count)
    serial = Reading(text)
    part_number = Reading(text)
    module_id = Reading(count)
    architecture = Reading(text)
    vbios_version = Reading(text)
    virtualization = Reading(text)
    license_state = Reading(text)
    compute_mode = Reading(text)
    recovery_action = Reading(text)
    mig_enabled = Reading(flag)
    display_active = Reading(flag)
    persistence_mode = Reading(flag)
    inforom_valid = Reading(flag)

    # Load
    performance_state = Reading(text)
    utilization_percent = Reading(count)
    fan_percent = Reading(count)
    power_w = Reading(quantity)
    power_limit_w = Reading(quantity)
    power_default_limit_w = Reading(quantity)
    sm_clock_mhz = Reading(count)
    sm_clock_max_mhz = Reading(count)
    memory_clock_mhz = Reading(count)
    memory_clock_max_mhz = Reading(count)
    clock_events = Reading(count)
    sw_thermal_ns = Reading(count)
    hw_thermal_ns = Reading(count)
    power_brake_ns = Reading(count)
    hw_slowdown_persists = Reading(flag)
    temperature_c = Reading(_degrees)
    temperature_max_c = Reading(_degrees)
    temperature_slowdown_c = Reading(_degrees)
    temperature_margin_c = Reading(_degrees)
    memory_temperature_c = Reading(_degrees)
    memory_temperature_max_c = Reading(_degrees)

    # Memory faults. Counts without `lifetime` start again when the driver is loaded.
    ecc_enabled = Reading(flag)
    ecc_enabled_pending = Reading(flag)
    ecc_corrected = Reading(count)
    ecc_uncorrected = Reading(count)
    ecc_corrected_lifetime = Reading(count)
    ecc_uncorrected_lifetime = Reading(count)
    sram_uncorrected = Reading(count)
    rows_corrected = Reading(count)
    rows_uncorrected = Reading(count)
    banks_without_spare_rows = Reading(count)
    sram_threshold_exceeded = Reading(flag)
    repair_pending = Reading(flag)
    memory_unrepairable = Reading(flag)
    rows_pending = Reading(flag)
    rows_failed = Reading(flag)
    pages_pending = Reading(flag)
    pages_single_bit = Reading(count)
    pages_double_bit = Reading(count)

    # Links
    pcie_generation = Reading(count)
    pcie_generation_max = Reading(count)
    pcie_width = Reading(count)
    pcie_width_max = Reading(count)
    pcie_replays = Reading(count)
    pcie_errors = Reading(count)
    pcie_nonfatal_errors = Reading(count)
    pcie_fatal_errors = Reading(count)
    c2c_enabled = Reading(flag)
    nvlink_count = Reading(count)
    nvlink_up = Reading(count)
    nvlink_crc_errors = Reading(count)
    nvlink_replays = Reading(count)
    nvlink_recoveries = Reading(count)
    nvlink_failed_recoveries = Reading(count)
    fabric_state = Reading(text)
    fabric_status = Reading(text)
    fabric_health = Reading(text)
    fabric_faults = Reading(list_of(text))

    # How much each counter rose during --watch or a load
    rise = Reading(table_of(count))
    rise_window_s = Reading(quantity)

    def rise_since(self, before: "Readings") -> dict[str, int]:
        """How much each counter that both have rose. One that was reset did not."""
        return {
            counter.name: max(0, now - then)
            for counter in COUNTERS
            if (now := self.get(counter)) is not None and (then := before.get(counter)) is not None
        }


R = Readings
_OF_SLICES_ALONE = (R.mig_index, R.gpu_instance, R.compute_instance, R.sm_count)
PROCESSES = (R.compute_processes, R.mps_processes, R.graphics_processes)
OF_SLICES: list[Reading[Any]] = [
    R.uuid, R.name, R.memory_total_bytes, R.memory_used_bytes, *PROCESSES, *_OF_SLICES_ALONE,
    R.sram_uncorrected,
]  # fmt: skip
OF_GPUS = [each for each in declared(Readings) if each not in _OF_SLICES_ALONE]
COUNTERS = [
    R.ecc_corrected, R.ecc_uncorrected, R.sw_thermal_ns, R.hw_thermal_ns, R.power_brake_ns,
    R.pcie_replays, R.pcie_errors, R.pcie_nonfatal_errors, R.pcie_fatal_errors,
    R.nvlink_crc_errors, R.nvlink_replays, R.nvlink_recoveries, R.nvlink_failed_recoveries,
]  # fmt: skip
"""Totals that are history, and are judged by their rise."""
LIFETIME_COUNTERS = [
    R.rows_corrected, R.rows_uncorrected, R.pages_single_bit, R.pages_double_bit,
    R.ecc_uncorrected_lifetime,
]  # fmt: skip
"""Totals that outlive a reboot. Their rise is judged from one check to the next."""


class System(Record):
    """Of the host and its driver. `pci_gpus` has the kernel module that holds each address."""

    host = Reading(text)
    driver_version = Reading(text)
    cuda_version = Reading(text)
    nvrtc_version = Reading(text)
    local_time = Reading(text)
    uptime_s = Reading(quantity)
    boot_id = Reading(text)
    module_version = Reading(text)
    installed_module_version = Reading(text)
    nvml_library = Reading(text)
    nvml_version = Reading(text)
    cuda_library = Reading(text)
    cuda_visible_devices = Reading(text)
    cuda_device_order = Reading(text)
    slurm_job_gpus = Reading(text)
    gpu_count = Reading(count)
    nvml_error = Reading(count)
    cuda_error = Reading(count)
    container = Reading(flag)
    pci_gpus = Reading(table_of(text))
    pci_device_ids = Reading(table_of(count))

    # Of a ticket: nvidia-smi's errors that no rule knows, the dumps that later ones outdate, and
    # the GPUs whose part of a dump breaks off
    smi_errors = Reading(list_of(text))
    earlier_dumps = Reading(count)
    cut_gpus = Reading(count)
