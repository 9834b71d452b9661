"""`canary run` and `canary list`."""

from enum import StrEnum
from typing import Annotated

import typer

from cudadiag import views
from cudadiag.cli.emit import examples, reporting
from cudadiag.cli.options import (
    SELECTOR_FORMS,
    BaselineOption,
    ExpectGpusOption,
    KernelLogOption,
    PolicyOption,
    SharedOption,
    seconds_option,
)
from cudadiag.cli.progress import progress_bar
from cudadiag.cli.state import StateOption, state_of
from cudadiag.report import Report

app = typer.Typer()


class Level(StrEnum):
    QUICK = "quick"
    FULL = "full"


@app.command(
    "run",
    epilog=examples(
        "cudadiag canary run",
        "cudadiag canary run --expect-gpus 8 --format line",
        "cudadiag canary run --duration 600 --output burn-{host}.json",
        "cudadiag canary run --inject compute.bf16",
    ),
)
@reporting
def run_checks(
    level: Annotated[
        Level,
        typer.Option(
            "--level",
            metavar="LEVEL",
            case_sensitive=False,
            help="quick takes about a second. full adds moving inversions and many seeds, "
            "within a minute.",
        ),
    ] = Level.QUICK,
    duration: Annotated[
        float | None, seconds_option("--duration", "Burn in for this long, verifying throughout.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Run this check, or a family such as compute. May repeat."),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=2**53, help="Replay the inputs of an earlier run."),
    ] = None,
    inject: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Corrupt one bit in this check, to rehearse a failure."),
    ] = None,
    gpu: Annotated[
        list[str] | None,
        typer.Option(metavar="SELECTOR", help=f"Test only this GPU: {SELECTOR_FORMS}. May repeat."),
    ] = None,
    shared: SharedOption = False,
    expect_gpus: ExpectGpusOption = None,
    timeout: Annotated[
        float | None,
        seconds_option(
            "--timeout", "The deadline: 30 for quick and 60 for full, beyond any --duration."
        ),
    ] = None,
    kernel_log: KernelLogOption = None,
    policy: PolicyOption = None,
    baseline: BaselineOption = None,
    state: StateOption = None,
    mma_sync: Annotated[
        bool, typer.Option("--mma-sync", help="On Hopper, use mma.sync in place of wgmma.")
    ] = False,
) -> Report:
    """Prove that each GPU computes right, or say where it does not.

    All SMs run the instructions that real jobs run, on fresh operands, and are compared bit for
    bit. The memory, the links, the speed and the health signals are checked too. All GPUs are
    tested at once, and one that someone else is using is left alone. A pass names what it did
    not look at, and does not rule out a very rare silent corruption.
    """
    from cudadiag.backend.canary.hardware import commands
    from cudadiag.backend.canary.hardware.plan import make_plan
    from cudadiag.backend.canary.hardware.timeline import Timeline

    full = level is Level.FULL
    plan = make_plan(only or (), inject or (), seed, full, duration, timeout, shared, mma_sync)
    kept = state_of(state, "canary run")
    node = commands.NodeOptions(gpu or (), expect_gpus, kernel_log or (), policy, kept, baseline)
    timelines: dict[str, Timeline] = {}
    with progress_bar(lambda: views.timeline.sections(timelines)) as progress:
        result = commands.run(plan, node, progress, timelines.update)
    return Report(result, lambda: views.canary_run.run(result), timeout_s=plan.timeout_s)


@app.command("list", epilog=examples("cudadiag canary list"))
@reporting
def list_checks() -> Report:
    """List the checks of 'canary run', and the compute capability that each needs."""
    from cudadiag.backend.canary.hardware import listing

    result = listing.list_checks()
    return Report(result, lambda: views.canary_list.checks(result))
