"""`canary list` for people."""

from cudadiag.backend.canary.hardware.listing import CheckList
from cudadiag.sections import Section, Table


def checks(result: CheckList) -> list[Section]:
    rows = [(check.id, str(check.needs), check.summary) for check in result.checks]
    return [Table("", ("Check", "Needs", "What it checks"), rows)]
