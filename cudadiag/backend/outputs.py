"""Writes the files that users ask for, atomically, and never over an input."""

import codecs
import contextlib
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from typing import Any

from cudadiag.errors import InputError

_JOB_VARIABLES = (
    "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "JOB_ID", "CI_JOB_ID", "GITHUB_RUN_ID",
)  # fmt: skip
_HEAD_BYTES = 4096
_OUR_REPORT = rb'\s*\{\s*"schema": *\d+,\s*"command": *"([a-z ]*)"|(?:<\?xml[^>]*>)?\s*<testsuite'
_COMMENTS = rb"(?:\s*+(?:#|//).*+)*+\s*+"
_PLAIN_KINDS = {
    "binary data": rb"(?s).*[\0-\x08]",
    "a report": _OUR_REPORT,
    "other JSON": rb'\s*(?:\[\s*|data: *)?\{\s*"|\s*\[[\s[]*(?:-?[\d.]+\s*,|")',
    "other XML": rb"\s*<[?!\w]",
    "a graph": _COMMENTS + rb"(?:strict\s+)?(?:di)?graph\b[^{\n]*\s*\{",
    "TOML": _COMMENTS + rb'(?:\[\[?[ "]*[A-Za-z][\w ."-]*\]|[\w."-]+[ \t]*=[^=])',
    "PTX": _COMMENTS + rb"\.version\b",
    "a script": rb"#!/",
    "a driver's dump": rb"(?s).*(?:=NVSMI LOG=|Start of NVIDIA bug report)",
    "a kernel log": rb"\[ *\d+\.\d{6}\]|\[\w{3} \w{3} [ \d]\d "
    rb"|(?:-- .*\n)*(?:\w{3} [ \d]\d |\d{4}-\d\d-\d\dT)\d\d:\S+ \S+ kernel: ",
}
# These have no fixed opening, and no output of ours goes by their names.
_SOURCE_SUFFIXES = (
    ".py", ".sh", ".sbatch", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".yaml", ".yml",
)  # fmt: skip
_READS_REPORTS = "canary summarize"
_RENAME = "Give the output another name."


def expanded(paths: Iterable[str]) -> list[str]:
    """The names with `{host}`, `{job}` and `{time}` filled in."""
    seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
    job = next(filter(None, map(os.environ.get, _JOB_VARIABLES)), "none")
    values = {
        "host": os.uname().nodename,
        "job": re.sub(r"[^\w.-]|^\.", "_", job),
        # Runs on one host often start within a second of each other.
        "time": f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{microseconds:06}Z",
    }
    return [re.sub(r"\{(host|job|time)\}", lambda name: values[name[1]], path) for path in paths]


def refuse_replacing(path: str, inputs: Iterable[str], own: bytes, is_text: bool = True) -> None:
    """An output replaces no input, and no file that is plainly something else.

    `own` is a pattern for the start of an earlier output of its kind. Text may also replace text
    of no known kind, as a report in a table is.
    """
    _refuse_other_kind(path, _head_unless_input(path, inputs), own, is_text)


def refuse_replacing_with_report(path: str, command: str, arguments: Iterable[Any]) -> None:
    """As `refuse_replacing`. Reports in a folder that an argument names are inputs too."""
    names = list(_names(arguments))
    head = _head_unless_input(path, names)
    if head and path.lower().endswith((".json", ".jsonl")):
        report = re.match(_OUR_REPORT, head)
        in_named_folder = os.path.dirname(_real(path)) in map(_real, names)
        if in_named_folder and not (report and report[1] == command.encode()):
            cause = "is one of the inputs, and would be overwritten"
            raise InputError(cause, _RENAME, subject=path)
        # As in `--output reports/*.json`, where the shell gives it the first of the inputs.
        if command == _READS_REPORTS and report and report[1] != command.encode():
            cause = "holds another command's report, and would be overwritten"
            raise InputError(cause, _RENAME, subject=path)
    _refuse_other_kind(path, head, _OUR_REPORT, is_text=True)


def _names(arguments: Iterable[Any]) -> Iterator[str]:
    for argument in arguments:
        values = argument if isinstance(argument, list) else [argument]
        yield from (value for value in values if isinstance(value, str))


def _real(path: str) -> str:
    try:
        return os.path.realpath(path)
    except FileNotFoundError:  # the working directory has been deleted
        return path


def _head_unless_input(path: str, inputs: Iterable[str]) -> bytes:
    """The start of what the output would replace."""
    if _is_special(path):
        return b""
    if _real(path) in map(_real, inputs):
        raise InputError("is named twice, and would be overwritten", _RENAME, subject=path)
    try:
        with open(path, "rb") as stream:
            head, found = stream.read(_HEAD_BYTES), os.fstat(stream.fileno())
            # With standard input closed, this very file may have its descriptor.
            redirected = stream.fileno() != 0 and os.path.samestat(found, os.fstat(0))
    except OSError:  # there is nothing to lose, or writing will say what is wrong
        return b""
    if redirected:
        raise InputError("is standard input, and would be overwritten", _RENAME, subject=path)
    # A power cut can leave an earlier output as nothing but zeros.
    return head.removeprefix(codecs.BOM_UTF8) if head.strip(b"\0") else b""


def _refuse_other_kind(path: str, head: bytes, own: bytes, is_text: bool) -> None:
    if not head or re.match(own, head):
        return
    if is_text:
        head = head.rstrip(b"\0")
    kinds = (kind for kind, pattern in _PLAIN_KINDS.items() if re.match(pattern, head))
    by_name = "source code or settings" if path.lower().endswith(_SOURCE_SUFFIXES) else None
    if kind := next(kinds, by_name if is_text else "text"):
        remedy = "Give the output another name, or remove that file."
        raise InputError(f"holds {kind}, and would be overwritten", remedy, subject=path)


def refuse_other_archive(path: str, member: str) -> None:
    """An archive replaces only an earlier one of its kind, which has this member."""
    import zipfile

    if not _is_special(path) and os.path.exists(path) and os.path.getsize(path):
        with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if member in archive.namelist():
                return
        raise InputError("holds something else, and would be overwritten", _RENAME, subject=path)


def is_standard_output(path: str) -> bool:
    return path in ("-", "/dev/stdout", "/dev/fd/1")


def _is_special(path: str) -> bool:
    """A device, a pipe, or a name such as /dev/stderr for a log that the shell has opened."""
    a_stream = path.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return a_stream or (os.path.exists(path) and not os.path.isfile(path))


def write_file(path: str, content: bytes, make_folder: bool = False) -> None:
    """Write a file that the user named."""
    try:
        if make_folder:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", subject=path) from error


def write_atomically(path: str, content: bytes) -> None:
    """Readers see the old file or the whole new one, and an interruption leaves nothing."""
    if _is_special(path):
        # Renaming over it would replace it.
        with open(path, "ab") as stream:
            stream.write(content)
        return
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".cudadiag-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as stream:
            if os.path.exists(target):
                os.fchmod(stream.fileno(), stat.S_IMODE(os.stat(target).st_mode))
            stream.write(content)
        os.replace(draft, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
