"""Keeps the histories in SQLite, one transaction a check. Only children open it.

It has a rollback journal and no WAL, so that a user who may not write can still read it. A file
that is damaged, or is not ours, is never written to.
"""

import contextlib
import json
import os
import sqlite3
import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from urllib.parse import quote

from cudadiag.backend.devices.history.records import Card, Event, Kind, Memory, Problem
from cudadiag.backend.devices.retest import Effort
from cudadiag.errors import CannotTell
from cudadiag.report import Action, Status

FILE = "history.sqlite"
VERSION = 1
EVENTS_KEPT = 20
"""Of each kind and id on one card, so that a flood of one pushes out no other."""
_APPLICATION_ID = int.from_bytes(b"cdia")
_LOCK_WAIT_S = 0.5
_MOVE_ASIDE = "Move the file aside, and a new history begins. Its open faults are lost with it."
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE cards ({", ".join(Card._fields)}, PRIMARY KEY (uuid));
CREATE TABLE problems ({", ".join(Problem._fields)}, PRIMARY KEY (uuid, id, lasting));
CREATE TABLE events ({", ".join(Event._fields)});
CREATE INDEX events_of_cards ON events (uuid, kind, id, time);
CREATE TABLE reports (time PRIMARY KEY, json_zlib);
"""


class Unusable(CannotTell):
    """The store cannot be read or written. `locked` says that a second try may work."""

    def __init__(self, path: str, cause: str, remedy: str, locked: bool = False) -> None:
        super().__init__(cause, remedy, subject=path)
        self.locked = locked


class Store:
    """An open transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def cards(self) -> list[Card]:
        return [Card(*row) for row in self._database.execute("SELECT * FROM cards")]

    def load(self, uuids: Collection[str], kinds: Collection[Kind] = tuple(Kind)) -> Memory:
        """These cards, with their problems and their events of these kinds."""

        def rows(table: str, **columns: Collection[str]) -> list[Any]:
            tests = (f"{name} IN ({_marks(len(values))})" for name, values in columns.items())
            query = f"SELECT * FROM {table} WHERE {' AND '.join(tests)} ORDER BY rowid"
            return self._database.execute(
                query, [v for c in columns.values() for v in c]
            ).fetchall()

        try:
            cards = [Card(*row) for row in rows("cards", uuid=uuids)]
            for card in cards:
                json.loads(card.readings)
            problems = map(problem_of, rows("problems", uuid=uuids))
            return Memory(cards, problems, map(event_of, rows("events", uuid=uuids, kind=kinds)))
        except (ValueError, TypeError) as error:  # SQLite checks its pages, and not our values
            raise sqlite3.DataError(f"a row cannot be read: {error}") from error

    def report(self, time: float) -> str:
        query = "SELECT json_zlib FROM reports WHERE time = ?"
        return "".join(
            zlib.decompress(row[0]).decode() for row in self._database.execute(query, [time])
        )

    def save(self, memory: Memory) -> None:
        cards, problems, events = memory.changes()
        reports = [(time, zlib.compress(text.encode())) for time, text in memory.reports.items()]
        tables: dict[str, Sequence[tuple[object, ...]]] = {
            "cards": cards,
            "problems": [row_of(each) for each in problems],
            "events": events,
            "reports": reports,
        }
        for table, rows in tables.items():
            if rows:
                statement = f"INSERT OR REPLACE INTO {table} VALUES ({_marks(len(rows[0]))})"
                self._database.executemany(statement, rows)
        self._prune(events)

    def _prune(self, added: Sequence[Event]) -> None:
        self._database.executemany(
            "DELETE FROM events WHERE rowid IN (SELECT rowid FROM events WHERE uuid = ? "
            f"AND kind = ? AND id = ? ORDER BY rowid DESC LIMIT -1 OFFSET {EVENTS_KEPT})",
            {(each.uuid, each.kind, each.id) for each in added},
        )
        if any(each.kind is Kind.FOUND for each in added):
            self._database.execute(
                "DELETE FROM reports WHERE time NOT IN "
                "(SELECT report FROM events WHERE report IS NOT NULL)"
            )


def _marks(count: int) -> str:
    return ", ".join("?" * count)


def row_of(problem: Problem) -> tuple[object, ...]:
    return *problem[:-1], json.dumps(problem.effort, default=sorted)


def problem_of(row: Sequence[Any]) -> Problem:
    uuid, id, lasting, status, action, *rest, stored = row
    effort = json.loads(stored)
    problem = Problem(uuid, id, bool(lasting), Status(status), Action(action), *rest)
    return problem._replace(effort=effort and Effort(*effort[:2], *map(frozenset, effort[2:])))


def event_of(row: Sequence[Any]) -> Event:
    uuid, time, kind, id, summary, status, *rest = row
    return Event(uuid, time, Kind(kind), id, summary, Status(status), *rest)


def path_in(directory: str) -> str:
    return os.path.join(directory, FILE)


@contextlib.contextmanager
def transaction(directory: str, write: bool, patient: bool = True) -> Iterator[Store]:
    """To `write` makes the store if there is none, and commits at the end. Raises `Unusable`."""
    path = path_in(directory)
    try:
        if write and not os.path.lexists(path):
            _create(path)
        # SQLite makes no file in this mode, and opens one read-only if it must.
        address = f"file://{quote(os.fsencode(os.path.abspath(path)))}?mode=rw"
        wait_s = _LOCK_WAIT_S if patient else _LOCK_WAIT_S / 5
        database = sqlite3.connect(address, wait_s, isolation_level=None, uri=True)
        with contextlib.closing(database):
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _verify(database, path)
            yield Store(database)
            database.execute("COMMIT")
    except OSError as error:
        remedy = "Give --state a directory on a local disk that this user can write."
        raise Unusable(path, f"cannot be made: {error.strerror}", remedy) from error
    except (sqlite3.Error, zlib.error) as error:
        raise _unusable(path, error) from error


def _create(path: str) -> None:
    """The file appears whole, so one that is empty has been damaged."""
    directory = os.path.dirname(path)
    os.makedirs(directory, exist_ok=True)
    draft = os.path.join(directory, f".cudadiag-{os.urandom(6).hex()}.tmp")
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o666))
    try:
        with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as database:
            database.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
        with contextlib.suppress(FileExistsError):  # another run was quicker
            os.link(draft, path)
    finally:
        os.unlink(draft)


def _verify(database: sqlite3.Connection, path: str) -> None:
    def pragma(name: str) -> Any:
        return database.execute(f"PRAGMA {name}").fetchone()[0]

    if pragma("application_id") != _APPLICATION_ID:
        raise Unusable(path, "is damaged, or is no history of cudadiag", _MOVE_ASIDE)
    if (version := pragma("user_version")) != VERSION:
        cause = f"has format {version}, and this cudadiag reads {VERSION}"
        raise Unusable(path, cause, "Update cudadiag.")
    if pragma("quick_check(1)") != "ok":
        raise Unusable(path, "is damaged", _MOVE_ASIDE)


def _unusable(path: str, error: Exception) -> Unusable:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    if code == sqlite3.SQLITE_BUSY:
        return Unusable(path, "is locked", "End the process that holds it open.", locked=True)
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
        return Unusable(path, f"is damaged: {error}", _MOVE_ASIDE)
    remedy = "Check its permissions and the free space on its disk."
    return Unusable(path, f"cannot be used: {error}", remedy)
