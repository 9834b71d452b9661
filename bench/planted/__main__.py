"""Plants faults in the product's unchanged kernels, by rewriting their PTX, and scores its checks.

python -m bench.planted [assemble] [permanent] [rare] [full] [--faults N] [--runs N] [--seed N]
                        [--only CHECK]...

It needs `ptxas`, and all but `assemble` need an idle Hopper GPU. A fault belongs to one SM, a lane
or a sub-partition, and a kind of instruction. It strikes wherever that instruction gives a result
on which no address, loop or barrier depends.
"""

import argparse
import time
from collections import Counter
from multiprocessing import get_context
from random import Random

from bench.planted import kinds
from bench.planted.trials import Score, Trial, planted_cubin
from cudadiag.backend.canary.hardware.catalogue import CHECKS
from cudadiag.backend.devices.selection.session import start_on
from cudadiag.backend.devices.selection.targets import choose
from cudadiag.backend.gpu.tasks.canary.passes import observer_of
from cudadiag.backend.nvidia.capability import HOPPER
from cudadiag.backend.process.supervisor import collect, reap
from cudadiag.backend.process.task import Task

SMS = 114  # every Hopper card has at least these
_MOST_BREAKDOWNS = 3
# The check, its instruction, and the rarity that the quick and the full level are to catch.
UNITS = (
    ("compute.bf16", "HGMMA", 24, 32),
    ("compute.fp16", "HGMMA", 24, 32),
    ("compute.tf32", "HGMMA", 24, 32),
    ("compute.e4m3", "QGMMA", 24, 32),
    ("compute.e5m2", "QGMMA", 24, 32),
    ("compute.int8", "IGMMA", 24, 32),
    ("compute.fp32", "FFMA", 21, 28),
    ("compute.fp64", "DFMA", 21, 28),
    ("compute.int32", "IMAD", 21, 28),
    ("compute.half", "HFMA2", 21, 28),
)


def _assemble(source):
    return sum(bool(planted_cubin(source, HOPPER, kind)) for kind in kinds.BY_NAME)


def assemble(options):
    """Fills the cache on all cores, which the other parts would do on one."""
    sources = {each for check in CHECKS for each in observer_of(check).sources(check, HOPPER)}
    voted = [
        each for each in sources if each.file in ("instructions.cu", "tensor.cu", "registers.cu")
    ]
    traced = [each._replace(defines=(*each.defines, "TRACE")) for each in voted]
    with get_context("fork").Pool() as pool:
        print(sum(pool.imap_unordered(_assemble, [*traced, *sources])), "kernels assembled")


def scores_of(trials: list[Trial], so_far=lambda scores: None) -> list[Score]:
    """A fault that breaks the context is the benchmark's mistake. It counts as not caught."""
    scores, breakdowns = {}, 0

    def gather():
        scores.update({int(number): each for number, each in child.outcome.parts(Score).items()})
        so_far(scores)

    while left := {n: trial for n, trial in enumerate(trials) if n not in scores}:
        target = choose([], time.monotonic() + 30, health=False).targets[0]
        child = start_on(target, Task("bench.planted.trials:run"), (target, left))
        (outcome,) = collect([child], time.monotonic() + 3600, gather)
        reap()
        if failure := outcome.failure:
            broken = min(left.keys() - scores.keys())
            print(f"broke down on {trials[broken].fault}: {failure.traceback or failure}")
            scores[broken], breakdowns = Score(), breakdowns + 1
            if breakdowns == _MOST_BREAKDOWNS:
                raise SystemExit(1)
    return [scores[number] for number in range(len(trials))]


def permanent(options):
    random = Random(options.seed)
    spread = (kinds.KINDS[number % len(kinds.KINDS)] for number in range(options.faults))
    trials = [Trial(kinds.permanent(random, kind, SMS), random.getrandbits(32)) for kind in spread]
    scores = scores_of(trials)
    caught, named, operation, misnamed = (
        sum(map(bool, each)) for each in zip(*scores, strict=True)
    )
    print(f"{len(trials):,} permanent faults over {len(kinds.KINDS)} kinds of instruction")
    print(f"  caught (target 99%): {caught:,}, {caught / len(trials):.1%}")
    print(f"  SM named (target 95%): {named:,}, {named / len(trials):.1%}")
    print(f"  instruction named too: {operation:,}; another SM named first: {misnamed:,}")
    pairs = list(zip(trials, scores, strict=True))
    print("  SM not named:", dict(Counter(t.fault.kind for t, s in pairs if s.by and not s.named)))
    print("  another SM named:", dict(Counter(t.fault.kind for t, s in pairs if s.misnamed)))
    survivors = [trial.fault for trial, score in pairs if not score.by]
    print("  survivors:", dict(Counter(each.kind for each in survivors)))
    for fault in survivors[:40]:
        print("   ", fault)


def _rare(options, full: bool):
    random, groups = Random(options.seed), {}
    for id, name, *rarities in UNITS:
        if options.only and id not in options.only:
            continue
        kind, rarity = kinds.BY_NAME[name], rarities[full] - options.easier
        for _ in range(options.runs):
            fault = kinds.placed(random, kind, "data-dependent", SMS, "GMMA" not in name)
            fault = fault._replace(flip=kinds.some_bits(random, kind, 1), rarity=rarity)
            groups.setdefault((id, rarity), []).append(
                Trial(fault, random.getrandbits(32), id, full)
            )
    waiting = list(enumerate(groups))

    def show_finished(scores):
        while waiting and len(scores) >= (waiting[0][0] + 1) * options.runs:
            at, (id, rarity) = waiting.pop(0)
            own = [scores[at * options.runs + run] for run in range(options.runs)]
            caught, located = sum(bool(e.by) for e in own), sum(e.operation for e in own)
            print(f"{id}, 1 in 2^{rarity}: {caught} of {len(own)}, {located} with the operation")

    scores = scores_of([trial for group in groups.values() for trial in group], show_finished)
    show_finished(dict(enumerate(scores)))


def rare(options):
    print("quick level (target 95 in 100)")
    _rare(options, full=False)


def full(options):
    print("full level")
    _rare(options, full=True)


def main():
    parts = {part.__name__: part for part in (assemble, permanent, rare, full)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["assemble", "permanent", "rare"])
    parser.add_argument("--faults", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=100, help="for each unit, in rare and full")
    parser.add_argument("--only", action="append", choices=[id for id, *_ in UNITS])
    parser.add_argument("--easier", type=int, default=0, help="make rare faults 2^N times commoner")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name in options.parts:
        started = time.monotonic()
        parts[name](options)
        print(f"({name} took {time.monotonic() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
