"""The checks on a real card, healthy and with faults built into their kernels."""

import shlex
import signal
import subprocess
import time

import numpy as np
import pytest

from cudadiag.backend.canary.hardware.catalogue import CHECKS, select
from cudadiag.backend.canary.hardware.check_result import CheckResult
from cudadiag.backend.canary.hardware.plan import Plan, make_plan
from cudadiag.backend.canary.hardware.tasks import RunRequest
from cudadiag.backend.canary.hardware.verdicts import of_gpu
from cudadiag.backend.devices.selection.session import GpuRequest, Session
from cudadiag.backend.devices.selection.targets import choose
from cudadiag.backend.gpu.tasks.canary.known_answers import sfu
from cudadiag.backend.process.task import Task
from tests.canary_run.on_gpu import canary, first_target, observed, rewrite
from tests.running import COMMAND, ROOT, cli, gpu_in_use, process

pytestmark = pytest.mark.gpu


def words(texts):
    return np.array([int(each, 16) for each in texts], "<u4")


def test_a_healthy_card_passes_with_no_home_no_path_and_no_cache(monkeypatch):
    for name in ("HOME", "PATH"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("CUDADIAG_CACHE", "/proc/read-only")
    result = process("canary", "run", "--json")
    assert (result.code, result.json["status"], result.err) == (0, "pass", ""), result.out
    for gpu in result.data["gpus"]:
        assert gpu["sm_covered"] == gpu["sm_total"]
        assert gpu["memory_tested_bytes"] > 0.9 * gpu["memory_total_bytes"]


def test_every_check_catches_and_locates_an_injected_bit():
    (gpu,) = observed(make_plan(inject=[check.id for check in CHECKS], timeout_s=120))
    assert (gpu.failure, len(gpu.results)) == (None, len(CHECKS) - 1)
    assert [check.id for check, result in gpu.results.items() if not result.caught_in_place] == []


def test_the_replay_command_gives_the_same_fault():
    (first,) = canary("--only", "compute.fp16", "--inject", "compute.fp16").findings(status="fail")
    again = cli(*shlex.split(first["evidence"]["replay"])[1:], "--json")
    assert again.findings(status="fail")[0]["summary"] == first["summary"]


@pytest.mark.parametrize(
    ("path", "only"),
    [
        ("MMA", "compute.tf32,compute.fp16,compute.bf16,compute.e4m3,compute.e5m2,compute.int8"),
        ("TURING", "compute.fp16,compute.int8"),
    ],
)
def test_the_tensor_paths_of_other_cards(path, only):
    checks = [check._replace(tensor_path=path) for check in select([only], "")]
    (gpu,) = observed(Plan(checks, inject=frozenset(check.id for check in checks)))
    assert gpu.failure is None
    for check, result in gpu.results.items():
        assert result.caught_in_place, check
        assert len(result.sms_covered) == gpu.sm_total


def test_a_fault_common_to_all_sms_fails_the_known_answer(monkeypatch):
    step = "Unit::run(operands, results);"
    rewrite(monkeypatch, "known_answer.cu", step, step + "results[5] &= ~1u;")
    result = canary("--only", "compute.bf16")
    (finding,) = result.findings(status="fail")
    assert finding["evidence"]["phase"] == "known answer"
    assert len(finding["evidence"]["faulty_sms"]) == result.data["gpus"][0]["sm_total"]


def test_a_rare_fault_in_a_tensor_core_is_traced_to_its_operands(monkeypatch):
    step = "finish_products(sums);"
    fault = "if (sm_id() == 3 && number % 512 < 480 && sums[10] % 4096 == 5) sums[10] ^= 64;"
    rewrite(monkeypatch, "tensor.cu", step, step + fault)
    (finding,) = canary("--only", "compute.fp16").findings(status="fail")
    evidence = finding["evidence"]
    assert (evidence["phase"], evidence["faulty_sms"], evidence["bits"]) == ("vote", [3], [6])
    a, b = words(evidence["operands"]).view("<f2").astype(float).reshape(2, -1)
    (expected,) = words([evidence["expected"]]).view("<f4")
    assert abs(a @ b - expected) < 1e-5 * (abs(a) @ abs(b))


def test_a_rare_fault_in_one_lane_is_traced_to_its_operands_in_every_replay(monkeypatch):
    step = "value ^= flip;"
    fault = "if (sm_id() == 3 && partition_id() == 2 && value % 500009 == 77777) value ^= 1;"
    rewrite(monkeypatch, "signature.cuh", step, step + fault, within="instructions.cu")
    result, again = (canary("--only", "compute.fp32", "--seed", 3) for _ in range(2))
    assert result.json["summary"] == again.json["summary"]
    evidence = result.findings("compute.fp32", "fail")[0]["evidence"]
    a, b, c = words(evidence["operands"]).view("<f4").astype(float)
    assert [evidence[key] for key in ("sm", "partition", "unit")] == [3, 2, "FP32"]
    assert np.float32(a * b + c) == words([evidence["expected"]]).view("<f4")[0]


def test_a_mismatch_that_does_not_recur_still_names_its_sm(monkeypatch):
    step = "finish_products(sums);"
    once = "if (sm_id() == 5 && thread == 7 && !atomicExch(&struck, 1)) sums[0] ^= 1;"
    rewrite(monkeypatch, "tensor.cu", step, step + once)
    rewrite(monkeypatch, "tensor.cu", "struct Products", "__device__ u32 struck; struct Products")
    (finding,) = canary("--only", "compute.fp16").findings(status="fail")
    assert [finding["evidence"][key] for key in ("sm", "lane", "recurred")] == [5, 7, "no"]


def test_a_sign_that_always_flips_does_not_cancel(monkeypatch):
    step = "finish_products(sums);"
    fault = "if (sm_id() == 3) for (u32& sum : sums) sum ^= 1u << 31;"
    rewrite(monkeypatch, "tensor.cu", step, step + fault)
    (finding,) = canary("--only", "compute.fp16").findings("compute.fp16", "fail")
    assert finding["evidence"]["words_wrong"] == 4 * 512


def trace_of(channel, request):
    """Observer. Sends one thread's results over a whole cycle of segments, for each check."""
    from cudadiag.backend.gpu.driver import Buffer
    from cudadiag.backend.gpu.tasks.canary import ballots, passes, runner, trace
    from cudadiag.backend.gpu.tasks.canary.context import CheckPass

    device, jobs = runner.set_up(channel, request, request.plan.checks), []
    box, launch = device.kept(ballots.BallotBox), ballots.BallotBox.launch
    ballots.BallotBox.launch = lambda box, new: (jobs.extend(new), launch(box, new))
    traces = Buffer(device.gpu.sm_count * trace._TRACE.itemsize)
    for check in request.plan.checks:
        passes.observer_of(check).observe(CheckPass(request.plan, device, check, CheckResult()))
        job = next(job for job in reversed(jobs) if job.work.repeats == 1)._replace(traces=traces)
        source = job.work.source._replace(defines=(*job.work.source.defines, "TRACE"))
        job = job._replace(work=job.work._replace(source=source))
        for key, segments in {
            "ordinary": range(0, 640, 16),
            "special": range(15, 3200, 16),
        }.items():
            values = []
            for number in segments:
                box.run(
                    job._replace(segments=range(number, number + 1), watched_thread=number % 512)
                )
                values.append(trace._read(traces, 0, "result")["value"].astype("<u4"))
            channel.send(np.concatenate(values), f"{check.id} {key}")


def test_results_are_fresh_and_of_every_kind():
    ids = ["compute.fp32", "compute.bf16"]
    request = RunRequest(first_target(), Plan(select(ids, ""), seed=1))
    outcome, failures = Session(GpuRequest()).run("", Task(f"{__name__}:trace_of"), request)
    assert not failures
    for id in ids:
        ordinary, special = (outcome.part(np.ndarray, f"{id} {k}") for k in ("ordinary", "special"))
        assert len(np.unique(ordinary)) > 0.97 * len(ordinary)
        assert np.isfinite(ordinary.view("<f4")).mean() > 0.99
        assert len(np.unique(ordinary >> 23 & 255)) > 150
        assert np.bitwise_or.reduce(ordinary) == ~np.bitwise_and.reduce(ordinary) == 2**32 - 1
        values = special.view("<f4")
        tiny = (values != 0) & (abs(values) < np.finfo("f4").smallest_normal)
        kinds = [np.isnan(values), np.isinf(values), values == 0, tiny]
        assert all(kind.any() for kind in kinds), (id, [int(kind.sum()) for kind in kinds])


def test_neighbouring_fp8_results_are_of_unrelated_sizes():
    request = RunRequest(first_target(), Plan(select(["compute.e5m2"], ""), seed=1))
    outcome, failures = Session(GpuRequest()).run("", Task(f"{__name__}:trace_of"), request)
    assert not failures
    results = outcome.part(np.ndarray, "compute.e5m2 ordinary")
    assert np.isfinite(results.view("<f4")).all()
    left, right = (results >> 23 & 255).astype(int).reshape(-1, 2).T
    assert (abs(left - right) > 10).mean() > 0.25  # at one scale, about one pair in a thousand


def test_a_slow_sm_is_named(monkeypatch):
    step = "finish_products(sums);"
    delay = "if (sm_id() == 3) for (u64 t = clock_ns(); clock_ns() - t < 20000;) {} __syncwarp();"
    rewrite(monkeypatch, "tensor.cu", step, step + delay)
    (finding,) = canary("--only", "compute.fp16").findings("speed.sm", "fail")
    assert finding["evidence"]["slow_sms"] == [3]


def test_a_special_function_beyond_its_bound_fails(monkeypatch):
    stricter = sfu.FUNCTIONS[-1]._replace(relative_error=2**-23)
    monkeypatch.setattr(sfu, "FUNCTIONS", (*sfu.FUNCTIONS[:-1], stricter))
    (finding,) = canary("--only", "compute.sfu").findings(status="fail")
    assert finding["evidence"]["function"] == "tanh"


def test_two_addresses_that_share_a_cell_fail(monkeypatch):
    store = "region.base[cell] ="
    rewrite(monkeypatch, "device_memory.cu", store, "region.base[cell == 77 ? 1101 : cell] =")
    (finding,) = canary("--only", "memory.device").findings(status="fail")
    assert hex(77 * 16) in {each["where"]["address"] for each in finding["evidence"]["faults"]}


def test_several_children_run_side_by_side():
    choice = choose([], time.monotonic() + 30)
    everyone = observed(make_plan(shared=True), copies=3)
    for gpu in everyone:
        assert [
            each for each in of_gpu(gpu, everyone, choice) if each.status not in "pass skip"
        ] == []
        assert len(gpu.results) == len(gpu.plan.checks_for(gpu.target, gpu.partners))


def test_a_gpu_in_use_is_left_alone():
    with gpu_in_use():
        refused = cli("canary", "run", "--json", "--gpu", 0)
        shared = cli("canary", "run", "--json", "--gpu", 0, "--shared")
    assert (refused.code, len(refused.findings("busy"))) == (3, 1)
    assert (shared.code, shared.data["gpus"][0]["memory_tested_bytes"]) == (0, 256 << 20)


def test_sigterm_leaves_the_gpu_idle_and_no_file(tmp_path):
    options = ["--duration", "20", "--output", tmp_path / "report.json"]
    with subprocess.Popen([*COMMAND, "canary", "run", *options], cwd=ROOT) as burn:
        assert any(first_target().busy for _ in range(50))
        burn.send_signal(signal.SIGTERM)
    assert (burn.returncode, first_target().busy, list(tmp_path.iterdir())) == (143, "", [])
