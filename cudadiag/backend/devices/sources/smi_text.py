"""Turns the plain output of `nvidia-smi -q` into the tree of its XML, which has the readers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from cudadiag.backend.devices.model import refuse_too_many
from cudadiag.backend.inputs.fields import spelling
from cudadiag.errors import InputError

_REASONS = """
    Idle = {0}_gpu_idle
    Applications Clocks Setting = {0}_applications_clocks_setting
    SW Power Cap = {0}_sw_power_cap
    HW Slowdown = {0}_hw_slowdown
    HW Thermal Slowdown = {0}_hw_thermal_slowdown
    HW Power Brake Slowdown = {0}_hw_power_brake_slowdown
    Sync Boost = {0}_sync_boost
    SW Thermal Slowdown = {0}_sw_thermal_slowdown
    Display Clock Setting = {0}_display_clocks_setting"""
_COUNTS = """
        SRAM Correctable
        SRAM Uncorrectable
        SRAM Uncorrectable Parity
        SRAM Uncorrectable SEC-DED = sram_uncorrectable_secded
        DRAM Correctable
        DRAM Uncorrectable
        SRAM Threshold Exceeded
        Single Bit
            Total
        Double Bit
            Total"""
# The labels that have a reading, as they nest. A tag is its label, unless it is given.
_OF_GPUS = f"""
Product Name
Product Brand
Product Architecture
Display Active
Persistence Mode
MIG Mode
    Current = current_mig
MIG Device = mig_devices/mig_device
    Index
    GPU Instance ID
    Compute Instance ID
    Device Attributes
        Shared
            Multiprocessor count
    ECC Errors = ecc_error_count
        Volatile = volatile_count
            SRAM Uncorrectable
    FB Memory Usage | Shared FB Memory Usage
        Total
        Used
Serial Number = serial
GPU UUID = uuid
Minor Number
VBIOS Version
GPU C2C Mode = c2c_mode
GPU Virtualization Mode
    Virtualization Mode
vGPU Software Licensed Product | GRID Licensed Product
    Product Name = licensed_product_name
    License Status
GPU Recovery Action
GPU Reset Status
    Reset Required
    Drain and Reset Recommended
PCI
    Device Id = pci_device_id
    Bus Id = pci_bus_id
    GPU Link Info = pci_gpu_link_info
        PCIe Generation = pcie_gen
            Max = max_link_gen
            Current = current_link_gen
        Link Width = link_widths
            Max = max_link_width
            Current = current_link_width
    Replays Since Reset = replay_counter
Fan Speed
Performance State
Clocks Event Reasons{_REASONS.format("clocks_event_reason")}
Clocks Throttle Reasons{_REASONS.format("clocks_throttle_reason")}
Clocks Event Reasons Counters
    SW Thermal Slowdown = clocks_event_reasons_counters_sw_therm_slowdown
    HW Thermal Slowdown = clocks_event_reasons_counters_hw_therm_slowdown
    HW Power Braking = clocks_event_reasons_counters_hw_power_brake
FB Memory Usage
    Total
    Used
Compute Mode
Utilization
    GPU = gpu_util
ECC Mode
    Current = current_ecc
    Pending = pending_ecc
ECC Errors
    Volatile{_COUNTS}
    Aggregate{_COUNTS}
    Channel Repair Pending
    TPC Repair Pending
    Unrepairable Memory
Retired Pages
    Single Bit ECC = multiple_single_bit_retirement/retired_count
    Double Bit ECC = double_bit_retirement/retired_count
    Pending Page Blacklist | Pending = pending_blacklist
Remapped Rows
    Correctable Error = remapped_row_corr
    Uncorrectable Error = remapped_row_unc
    Pending = remapped_row_pending
    Remapping Failure Occurred = remapped_row_failure
    Bank Remap Availability Histogram = row_remapper_histogram
        None = row_remapper_histogram_none
Temperature
    GPU Current Temp = gpu_temp
    GPU T.Limit Temp | GPU Current T.Limit Temp = gpu_temp_tlimit
    GPU Slowdown Temp = gpu_temp_slow_threshold
    GPU Max Operating Temp = gpu_temp_max_gpu_threshold
    Memory Current Temp = memory_temp
    Memory Max Operating Temp = gpu_temp_max_mem_threshold
GPU Power Readings | Power Readings
    Power Draw
    Average Power Draw
    Instantaneous Power Draw = instant_power_draw
    Power Limit
    Current Power Limit
    Enforced Power Limit
    Default Power Limit
    GPU Ceiling Power Limit
        Current Power Limit
        Default Power Limit
Module Power Readings | GPU Memory Power Readings
    Average Power Draw
Clocks
    SM = sm_clock
    Memory = mem_clock
Max Clocks
    SM = sm_clock
    Memory = mem_clock
Fabric
    State
    Status
    Health
        Summary
        Bandwidth
        Route Recovery in progress
        Route Unhealthy
        Access Timeout Recovery
        Incorrect Configuration
Processes | Compute Processes
    GPU instance ID = process_info/gpu_instance_id
    Compute instance ID = process_info/compute_instance_id
    Process ID = process_info/pid
    Type = process_info/type
    Name = process_info/process_name
    Used GPU Memory = process_info/used_memory
"""
_OF_NODE = (
    "timestamp", "driver_version", "kmd_version", "cuda_version", "cuda_umd_version",
    "attached_gpus",
)  # fmt: skip
_LIST = "process_info"
_HEADING = re.compile(r"GPU (\S*:\S*[^\s:]|[<\[*]\S+|[xX]{3}\S*)")


@dataclass(frozen=True, slots=True)
class _Label:
    tag: str
    below: dict[str, "_Label"] = field(default_factory=dict)


def _outline(text: str) -> _Label:
    stack = [_Label("gpu")]
    for line in text.strip().splitlines():
        names, _, tag = line.partition(" = ")
        spellings = [spelling(name) for name in names.split("|")]
        del stack[1 + (len(line) - len(line.lstrip())) // 4 :]
        stack[-1].below.update(dict.fromkeys(spellings, label := _Label(tag or spellings[0])))
        stack.append(label)
    return stack[0]


_GPU = _outline(_OF_GPUS)
_UNKNOWN = _Label("other")


@dataclass(frozen=True, slots=True)
class _Line:
    """A section has no value."""

    indent: int
    name: str
    value: str | None


class Merged(NamedTuple):
    root: Element
    outdated_dumps: int
    cut_gpus: int


def tree_of(dumps: Sequence[str], path: str) -> Merged:
    """All dumps as one. A later one outdates an earlier, as with `nvidia-smi -q -l`."""
    root, gpus, outdated = Element("nvidia_smi_log"), dict[tuple[str, int], Element](), set()
    read_in: dict[Element, int] = {}
    is_cut: dict[Element, bool] = {}
    for number, dump in enumerate(dumps):
        header, blocks = _split(dump)
        if blocks:
            root[:] = [*header, *root][: 2 * len(_OF_NODE)]
        seen: Counter[str] = Counter()
        for address, lines in blocks:
            seen[address] += 1  # masked addresses are all alike
            gpu = gpus.setdefault((address, seen[address]), Element("gpu", id=address))
            refuse_too_many(len(gpus), path)
            newer = _gpu(lines)
            if len({each.findtext("uuid") for each in (gpu, newer)} - {None}) > 1:
                cause = "holds the dumps of more than one node"
                raise InputError(cause, "Give each a file of its own.", subject=path)
            # A whole dump, unlike one of `-d ECC`, opens with the brand and ends with processes.
            if newer.find("product_brand") is not None:
                is_cut[gpu] = newer.find("processes") is None
                if is_cut[gpu] and gpu.find(newer[-1].tag) is not None:
                    del newer[-1]  # half a section outdates no whole one
            tags = {each.tag for each in newer}
            outdated |= {read_in[each] for each in gpu if each.tag in tags}
            gpu[:] = [*(each for each in gpu if each.tag not in tags), *newer]
            read_in |= dict.fromkeys(newer, number)
    root.extend(gpus.values())
    return Merged(root, len(outdated), sum(is_cut.values()))


def _lines(dump: str) -> Iterator[_Line]:
    for line in re.sub(r"(?m)^(?:> ?)+", "", dump).expandtabs(4).split("\n"):
        if words := line.strip():
            name, colon, value = f"{words} ".partition(": ")
            indent = len(line) - len(line.lstrip())
            yield _Line(indent, " ".join(name.split()), value.strip() if colon else None)


def _split(dump: str) -> tuple[list[Element], list[tuple[str, list[_Line]]]]:
    """The lines about the node, and those of each GPU. An excerpt may lack the GPUs' headings."""
    header: list[Element] = []
    blocks: list[tuple[str, list[_Line]]] = []
    opening = ""
    for line in _lines(dump):
        name = spelling(line.name)
        if line.value is None and (heading := _HEADING.fullmatch(line.name)):
            blocks.append((heading[1], []))
            opening = ""
            continue
        if not blocks and name in _OF_NODE:
            header.append(Element(name))
            header[-1].text = line.value
        elif name == opening or (not blocks and name in _GPU.below):
            blocks.append(("", []))
            opening = name
        if blocks:
            blocks[-1][1].append(line)
    return header, [each for each in blocks if any(spelling(e.name) in _NESTED for e in each[1])]


def _gpu(lines: Sequence[_Line]) -> Element:
    # A web page may have eaten the indentation. Then a label belongs to the nearest section that
    # has one of that name.
    indents = {line.indent for line in lines if spelling(line.name) in _NESTED}
    flat, margin = len(indents) < 2, min(indents, default=0)
    stack = [(-1, _GPU, gpu := Element("gpu"))]
    for line in lines:
        name = spelling(line.name)
        if line.indent < margin:  # the rest of a wrapped line, or someone's remark
            continue
        if flat:
            depths = [depth for depth, (_, label, _) in enumerate(stack) if name in label.below]
            del stack[depths[-1] + 1 if depths else len(stack) :]
        else:
            while stack[-1][0] >= line.indent:
                stack.pop()
        _, section, parent = stack[-1]
        label = section.below.get(name, _UNKNOWN)
        if label is _UNKNOWN and "GPU " in (line.value or "") and parent.tag != "processes":
            SubElement(gpu, label.tag).text = line.value  # it may say that the GPU is lost
        if line.value is not None:
            if label is not _UNKNOWN:
                _add(parent, label.tag).text = line.value
        elif label is not _UNKNOWN:
            stack.append((line.indent, label, _add(parent, label.tag)))
        elif not flat:
            stack.append((line.indent, label, Element(label.tag)))
    return gpu


def _names(label: _Label) -> Iterator[str]:
    for name, each in label.below.items():
        yield name
        yield from _names(each)


_NESTED = frozenset(_names(_GPU))


def _add(parent: Element, path: str) -> Element:
    """Readers take the first of a tag. In a list, a tag that comes again starts the next entry."""
    outer, _, tag = path.rpartition("/")
    if outer:
        last = parent[-1] if len(parent) and parent[-1].tag == outer else parent.find(outer)
        if last is None or (outer == _LIST and last.find(tag) is not None):
            last = SubElement(parent, outer)
        parent = last
    return SubElement(parent, tag)
