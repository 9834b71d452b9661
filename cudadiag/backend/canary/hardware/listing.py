"""`canary list`, apart from `canary run` so that it loads nothing of a run."""

from collections.abc import Sequence
from dataclasses import dataclass

from cudadiag.backend.canary.hardware import catalogue
from cudadiag.phrases import counted
from cudadiag.report import Result


@dataclass(frozen=True, kw_only=True)
class CheckList(Result):
    checks: Sequence[catalogue.Check]

    def data(self) -> object:
        return {
            "checks": [
                {
                    "id": check.id,
                    "min_compute_capability": str(check.needs),
                    "summary": check.summary,
                    "scope": check.scope,
                }
                for check in self.checks
            ]
        }


def list_checks() -> CheckList:
    return CheckList(checks=catalogue.CHECKS, summary=counted(len(catalogue.CHECKS), "check"))
