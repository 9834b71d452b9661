"""Hands a run to its cards' history, under --state."""

from collections.abc import Sequence
from dataclasses import replace

from cudadiag.backend.canary.hardware.results import CanaryRun, status_of
from cudadiag.backend.devices.history.remember import remember
from cudadiag.backend.devices.history.visit import State, Visit
from cudadiag.backend.devices.retest import Effort
from cudadiag.backend.devices.selection.targets import Choice
from cudadiag.report import Finding, Status


def remembered(run: CanaryRun, choice: Choice, state: State, started: float) -> CanaryRun:
    def having(findings: Sequence[Finding]) -> CanaryRun:
        gpus = [replace(gpu, status=status_of(gpu.observed.target, findings)) for gpu in run.gpus]
        return replace(run, findings=findings, gpus=gpus)

    plan = run.plan
    in_doubt = {each.subject for each in run.findings if each.status is Status.UNKNOWN}
    loaded = {g.uuid for g in run.gpus if g.observed.load and g.uuid not in in_doubt}
    loads = {gpu.gpu_uuid: gpu.observed.load for gpu in run.gpus}
    visit = Visit(
        node=choice.node,
        gpus=choice.gpus,
        findings=run.findings,
        not_checked=run.not_checked,
        policy=choice.policy,
        started=started,
        as_json=lambda findings: state.as_json(having(findings)),
        after={uuid: load.after for uuid, load in loads.items() if load and load.after},
        loaded={
            gpu.uuid
            for gpu in choice.gpus
            if gpu.uuid and not plan.inject
            if all(part.uuid in loaded for part in gpu.slices or [gpu])
        },
        level=plan.kind,
        seed=plan.seed,
        effort=Effort.of(
            plan.duration_s, plan.full, plan.left_out, shared=plan.shared, mma_sync=plan.mma_sync
        ),
    )
    findings, not_checked, metrics = remember(state.directory, visit)
    return replace(having(findings), not_checked=not_checked, history=metrics)
