"""The real command over a replayed node, as a program for the recipes to call.

    python -m tests.fleet.replayed STATE ARGUMENT...

STATE is a JSON file that says what is wrong with the node. Each run appends its arguments and
the GPUs that it worked on to STATE.log.
"""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

import pynvml
import pytest

from cudadiag.backend.canary.hardware import commands as run
from cudadiag.cli import app
from cudadiag.errors import DriverError
from tests.canary_run import replay
from tests.canary_run.replay import Node
from tests.devices.replay import BOOT, process


def refuse_to_start(channel, request):
    raise DriverError("cuInit", 802, "CUDA_ERROR_SYSTEM_NOT_READY")


def main(state_path, *arguments):
    state = json.loads(Path(state_path).read_text())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")  # the replay unsets it
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        node = Node(patch, Path(folder), state.get("gpus", 8))
        if visible:
            patch.setenv("CUDA_VISIBLE_DEVICES", visible)
        gpus = node.machine.gpus
        for index, gpu in enumerate(gpus):
            gpu.calls["UUID"] = node.uuids[index] = f"{gpu.uuid[:-4]}{state.get('serial', 0):04x}"
        if "wrong" in state:
            node.spoil(state["wrong"], "compute.bf16")
        if "busy" in state:
            gpus[state["busy"]].use(30_000, compute=[process(4242, 30_000)])
        if "remap" in state:
            gpus[state["remap"]].calls["RemappedRows"] = [0, 1, 1, 0]
        if "mig" in state:
            gpus[state["mig"]].split(1)
        if "lost" in state:
            gpus[state["lost"]].lose()
        if "xid" in state:
            line = f"NVRM: Xid (PCI:{gpus[1].address[:-2]}): 119, pid=7, name=tenant, Timeout"
            node.machine.write("dev/kmsg", f"{BOOT}4,2,{state['xid']},-;{line}\n")
        if "nvlink_errors" in state:
            gpus[3].fields[pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_CRC, 0] = state["nvlink_errors"]
        if "driverless" in state:
            node.machine.plug("0000:f0:06.0", module="")
        if "switch" in state:
            node.machine.log("nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 12")
        if "no_fabric_manager_for_s" in state:
            node.machine.write("proc/uptime", f"{state['no_fabric_manager_for_s']} 0\n")
            for gpu in gpus:
                gpu.calls["GpuFabricInfoV"] |= {"state": 2}
            patch.setattr(replay, "observe", refuse_to_start)
        if "killed" in state:
            os.kill(os.getpid(), signal.SIGKILL)
        if "bug" in state:
            patch.setattr(run, "verdicts", None)
        code = app.run(arguments)
        tested = [node.uuids.index(uuid) for uuid in node.started]
    with open(f"{state_path}.log", "a") as log:
        print(json.dumps({"arguments": arguments, "tested": tested, "code": code}), file=log)
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
