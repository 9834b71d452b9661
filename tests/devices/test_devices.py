"""`devices` on a live machine: the inventory, its views, and why CUDA does not start."""

import pynvml
import pytest

from cudadiag.backend.devices.health import startup
from cudadiag.backend.devices.readings import System
from cudadiag.backend.devices.sources import host, survey
from cudadiag.backend.gpu import compiler, driver
from tests.devices.dumps import EXAMPLES, problems
from tests.devices.replay import HANG, error, process, uuid_of
from tests.running import cli


def test_joins_the_two_views_on_uuid_and_shows_the_hidden(node8, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    node8.cuda = [node8.gpus[5], node8.gpus[2]]
    for options, basis in (((), "hardware"), (("--nvml-only",), "model")):
        result = cli("devices", "--json", *options)
        devices = result.data["devices"]
        assert (result.json["status"], result.data["ordinals_basis"]) == ("pass", basis)
        assert [each["cuda_ordinal"] for each in devices] == [
            None,
            None,
            1,
            None,
            None,
            0,
            None,
            None,
        ]
        assert [each["nvml_index"] for each in devices if not each["hidden"]] == [2, 5]
        assert bool(devices[5]["driver_attributes"]) == (basis == "hardware")
    assert cli("devices").out.count("hidden") == 6


def test_nvml_only_does_not_start_cuda_or_guess(machine_of):
    machine = machine_of(2)
    machine.gpus[0].become("Tesla T4", (7, 5), 0x1EB8, 6)
    slow, fast = cli("devices", "--nvml-only", "--json").data["devices"]
    assert (slow["cuda_ordinal"], slow["hidden"], machine.asked_cuda) == (None, False, False)
    assert not any(slow["features"].values())
    assert [name for name, has in fast["features"].items() if not has] == ["fp4"]
    assert "ordinals are not known" in cli("devices", "0", "--nvml-only").err


def test_eight_gpus_fit_80_columns_on_a_line_each(node8, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    node8.cuda = node8.gpus[:1]
    for gpu in node8.gpus:
        gpu.link(18)
        gpu.use(80_000, compute=[process(4_000_000, 79_000)])
        gpu.calls |= {"PowerUsage": 699_000, "ClockInfo(1)": 1980, "UtilizationRates": {"gpu": 100}}
    out = cli("devices", "--check").out
    assert out == cli("devices", "--check", columns=200).out
    assert " ".join(next(line for line in out.splitlines() if "GPU-8a" in line).split()) == (
        "7 hidden GPU-8a2b3c4d H100 80GB HBM3 78.1/79.6 699/700 38 C busy"
    )


def test_a_long_name_keeps_to_one_line(machine):
    machine.gpus[0].calls["Name"] = "NVIDIA RTX PRO 6000 Blackwell Server Edition"
    assert "  RTX PRO 6000 Server  " in cli("devices", "--nvml-only").out


def test_the_detail_has_every_topic_and_the_reasons(machine):
    machine.gpus[0].calls |= {"Serial": error(4), "VbiosVersion": error(13)}
    machine.gpus[0].use(900, graphics=[process(4_000_000, 900)])
    text = " ".join(cli("devices", "--gpu", "GPU-1a").out.split())
    for words in (
        "cuda:0, nvml:0, /dev/nvidia0", "Hopper, compute capability 9.0", "900 MiB of 79.6 GiB",
        "SM 345 of 1980 MHz", "74 W, limit 700 W", "38 C, limit 87 C", "ECC on", "x16 of x16",
        "NVLink (unsupported)", "Serial (no permission)", "VBIOS (old driver)", "SMs 132",
        "FP8, TMA, clusters, dependent launch", "4000000 graphics 900 MiB",
    ):  # fmt: skip
        assert words in text


def test_slices_have_their_own_identity_and_a_parent(machine):
    machine.cuda = machine.gpus[0].split(2)[:1]
    (gpu,) = cli("devices", "--json").data["devices"]
    assert (gpu["cuda_ordinal"], gpu["hidden"]) == (None, False)
    assert [(each["cuda_ordinal"], each["hidden"]) for each in gpu["mig"]] == [
        (0, False),
        (None, True),
    ]
    assert {each["parent_uuid"] for each in gpu["mig"]} == {uuid_of(0)}
    assert "1g.10gb" in cli("devices").out


def test_lost_and_hung_gpus_hide_no_other(node8):
    node8.be_impatient()
    node8.gpus[2].lose()
    node8.gpus[4].hang()
    node8.cuda = HANG
    result = cli("devices", "--check", "--json", "--timeout", 1.5)
    assert [id for id, _, _ in problems(result)] == ["gpu.lost", "gpu.hung"]
    reasons = [each["missing"].get("temperature_c") for each in result.data["devices"]]
    assert reasons == [None, None, "gpu_lost", None, "gpu_hung", None, None, None]
    assert {"LOST", "HUNG"} <= set(cli("devices", "--nvml-only", "--timeout", 1.5).out.split())


@pytest.mark.parametrize(
    ("cuda", "words"), [(802, "Fabric Manager"), (999, "nvidia-uvm"), (1, "1")]
)
def test_cuda_that_does_not_start_leaves_the_inventory(machine, cuda, words):
    machine.cuda = cuda
    result = cli("devices", "--json")
    (finding,) = result.findings("cuda.start")
    assert (result.code, len(result.data["devices"])) == (3, 1)
    assert words in finding["summary"] + finding["remedy"]
    assert cli("devices", "--expect-gpus", 1).code == 1


def test_802_is_no_fault_while_fabric_manager_may_be_starting(machine):
    machine.cuda = 802
    machine.write("proc/uptime", "95.20 700.00\n")
    assert cli("devices", "--expect-gpus", 1).code == 3


def test_cuda_that_queues_behind_a_user_is_not_hung(machine, monkeypatch):
    monkeypatch.setattr(driver, "START_TIMEOUT_S", 0.05)
    machine.cuda = HANG
    assert cli("devices", "--timeout", 1.5).code == 1
    machine.gpus[0].use(30, mps=[process(4_000_002, 30)])
    assert cli("devices", "--timeout", 1.5).code == 3


def test_a_driver_without_the_newest_process_calls(machine):
    def too_old():
        raise pynvml.NVMLLibraryMismatchError

    machine.gpus[0].calls["ComputeRunningProcesses"] = too_old
    result = cli("devices", "--nvml-only", "--json")
    assert (result.code, result.data["devices"][0]["missing"]["compute_processes"]) == (
        0,
        "old_driver",
    )


def system_of(values):
    system = System()
    system.values = values
    return system


def test_803_prints_the_path_of_the_compat_library(machine):
    path = "/usr/local/cuda-12.4/compat/libcuda.so.550.54.15"
    machine.write("proc/self/maps", f"7f00-7f01 r-xp 00000000 08:01 42      {path}\n")
    machine.cuda = 803
    (finding,) = cli("devices", "--json").findings("cuda.start")
    assert f"{path} hides the host's, for module 580.178.04" in finding["summary"]
    assert (
        startup.cuda_init(803, system_of({"cuda_library": "/lib/libcuda.so.1"})).action == "reboot"
    )


@pytest.mark.parametrize(
    ("installed", "words", "action"),
    [("590.1.2", "A reboot fixes it", "reboot"), ("580.178.04", "will not fix", "configure")],
)
def test_error_18_gives_both_versions_and_whether_a_reboot_fixes_it(
    machine, installed, words, action
):
    machine.starting = error(18)
    machine.write("proc/self/maps", "7f00-7f01 r-xp 0 08:01 42 /lib/libnvidia-ml.so.590.1.2\n")
    machine.write("sbin/modinfo", f"#!/bin/sh\necho {installed}\n").chmod(0o755)
    (finding,) = cli("devices", "--json").findings()
    assert finding["summary"].startswith("library 590.1.2 and kernel module 580.178.04 differ")
    assert (finding["status"], finding["action"]) == ("fail", action) and words in finding["remedy"]


@pytest.mark.parametrize(
    ("system", "words"),
    [
        ({"nvml_error": 12, "pci_gpus": {}}, "no NVIDIA GPU on the PCI bus"),
        ({"nvml_error": 12, "pci_gpus": {"a": ""}}, "Install the NVIDIA driver"),
        ({"nvml_error": 9, "pci_gpus": {"a": ""}}, "modprobe"),
        ({"nvml_error": 9, "pci_gpus": {"a": "nouveau"}}, "nouveau holds"),
        ({"nvml_error": 12, "module_version": "580.1", "container": True}, "--gpus all"),
        ({"nvml_error": 4}, "permission"),
        ({"nvml_error": 999, "container": True}, "lost access"),
        ({"pci_gpus": {"a": "nvidia"}}, "none of the 1 on the PCI bus"),
    ],
)
def test_no_driver_says_why(system, words):
    found = startup.without_gpus(system_of(system))
    assert words in f"{found.cause} {found.remedy}"


def test_the_module_version_comes_from_proc_too(machine):
    (machine.root / "sys/module/nvidia/version").unlink()
    machine.write(
        "proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Module  535.54.03 "
    )
    assert host.module_version() == "535.54.03"


def test_bindings_or_nvrtc_newer_than_the_driver(machine, monkeypatch):
    monkeypatch.setattr(compiler, "nvrtc_version", lambda: (14, 0))
    (finding,) = cli("devices", "--json").findings(status="warn")
    assert finding["summary"].startswith("NVRTC 14 is newer than the driver")
    machine.cuda_version = 11080
    (finding,) = cli("devices", "--json").findings("cuda.start")
    assert "cuda-bindings" in finding["summary"] and "11.8" in finding["summary"]


def test_a_lost_gpu_and_a_skipped_rule_are_named_as_not_checked(node8):
    node8.gpus[3].lose()
    policy = b'[rules]\n"rows.pending" = "skip"\n'
    gaps = cli("devices", "--check", "--policy=-", "--json", stdin=policy).json["not_checked"]
    assert sum(each["id"] == "gpu.state" for each in gaps) == 1
    assert sum(each["id"] == "rows.pending" for each in gaps) == 7


def test_a_name_that_a_lost_gpu_may_have_is_not_called_wrong(node8):
    assert cli("uuid", "show", "GPU-fedcba98").code == 2
    node8.gpus[3].lose()
    assert cli("uuid", "show", "GPU-fedcba98").code == 3


@pytest.mark.parametrize(("value", "status"), [("-1", "info"), ("GPU-fedcba98", "warn")])
def test_hiding_every_gpu_warns_unless_it_is_meant(machine, monkeypatch, value, status):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    (finding,) = cli("devices", "--nvml-only", "--json").findings("cuda.visible")
    assert finding["status"] == status


def test_cuda_that_shows_too_few(node8):
    node8.cuda = node8.gpus[:7]
    assert problems(cli("devices", "--json")) == [("cuda.count", "warn", "configure")]
    assert cli("devices", "--expect-gpus", 8).code == 1


@pytest.mark.parametrize("format", ["table", "junit", "prometheus", "line", "nagios"])
def test_every_format(format):
    result = cli("devices", "--check", "--from", EXAMPLES / "node.xml", "--format", format)
    assert result.code == (2 if format == "nagios" else 1) and "rows.pending" in result.out


@pytest.mark.parametrize(
    "arguments",
    [["devices"], ["devices", "--check", "--nvml-only"], ["devices", "--policy=-"], ["uuid"]],
)
def test_the_early_start_guesses_the_questions(machine, monkeypatch, arguments):
    survey.start_early(arguments)
    monkeypatch.setattr(survey, "start", None)
    assert (cli(*arguments).code, survey._early) == (0, [])


def test_noise_in_the_place_of_a_name_costs_only_that_reading(machine):
    machine.gpus[0].calls["Name"] = b"\xf8\x95".decode
    (gpu,) = cli("devices", "--json").data["devices"]
    assert (gpu["missing"]["name"], gpu["cuda_ordinal"]) == ("error", 0)


def test_an_older_driver_answers_through_the_older_calls(machine):
    calls = machine.gpus[0].calls
    newer = ("TemperatureV", "CurrentClocksEventReasons", "MemoryInfo(", "GpuFabricInfoV")
    calls |= {name: error(13) for name in calls if name.startswith(newer)}
    calls["GpuFabricInfo"] = {"state": 3, "status": 0}
    (gpu,) = cli("devices", "--nvml-only", "--json").data["devices"]
    assert (gpu["temperature_c"], gpu["clock_events"], gpu["fabric_status"]) == (38, 1, "success")
    assert gpu["memory_total_bytes"] == 81559 << 20
