"""A review's SQLite file. It holds no name: an identity is known by its images in the gallery."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tercet.errors import StoreError, TercetError
from tercet.faces.face import Box
from tercet.gallery.sqlite import WAIT_SECONDS, address
from tercet.model.preprocessing import Floats
from tercet.outputs import PathLike
from tercet.review.results import Action

APPLICATION, FORMAT = int.from_bytes(b"TRCR"), 1
SCHEMA = (
    f"PRAGMA application_id = {APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
    "CREATE TABLE uploads (stamp TEXT PRIMARY KEY, content BLOB NOT NULL)",
    """CREATE TABLE photos (
        id INTEGER PRIMARY KEY, path BLOB NOT NULL, stamp TEXT NOT NULL, uploaded INTEGER NOT NULL,
        box TEXT NOT NULL, whole INTEGER NOT NULL, digest INTEGER NOT NULL,
        fingerprint TEXT NOT NULL, vector BLOB NOT NULL, UNIQUE (path, stamp, box))""",
    """CREATE TABLE decisions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, action TEXT NOT NULL, marks TEXT NOT NULL,
        added TEXT NOT NULL)""",
)
_PHOTO = "(path, stamp, uploaded, box, whole, digest, fingerprint, vector)"
_INSERT = f"INSERT OR IGNORE INTO photos {_PHOTO} VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_UPDATE = f"UPDATE OR IGNORE photos SET {_PHOTO} = (?, ?, ?, ?, ?, ?, ?, ?) WHERE id = ?"

# A gallery image's id and its time of enrolment. A restored gallery may use the id alone again.
Enrolled = tuple[int, int | None]


class Origin(NamedTuple):
    """`stamp` changes with the content. An `uploaded` image's content is kept in the review."""

    path: str
    stamp: str
    uploaded: bool


@dataclass(frozen=True)
class Entry:
    """A photo, with its vector from the model that has this `fingerprint`.

    `whole` says that all of its image was added, and not only its box.
    """

    origin: Origin
    box: Box | None
    whole: bool
    digest: int
    fingerprint: str
    vector: Floats


@dataclass(frozen=True)
class Record:
    """A decision. `marks` give each of its photos the images of the identities that it names."""

    action: Action
    marks: dict[int, list[Enrolled]]
    added: list[Enrolled]


class ReviewStore:
    """Each change is one transaction, and is on disk when it returns."""

    def __init__(self, path: PathLike) -> None:
        self.name, self._path = os.fspath(path), Path(path).resolve()
        try:
            with suppress(FileExistsError):
                self._path.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise TercetError(
                f"Cannot create {self.name}: {error.strerror}. Keep the review elsewhere, with "
                "--file."
            ) from error
        with self._transaction(write=True) as db:
            kind = db.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
            if kind == (0, 0) and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in SCHEMA:
                    db.execute(statement)
            elif kind != (APPLICATION, FORMAT):
                raise TercetError(
                    f"{self.name} is not a review that this tercet can read. Name another --file."
                )

    def versions(self) -> tuple[object, object]:
        """One that changes when photos are added, and one that changes with the decisions."""
        with self._transaction() as db:
            photos = db.execute("SELECT max(id) FROM photos").fetchone()
            return photos, db.execute("SELECT count(id), max(id) FROM decisions").fetchone()

    def entries(self) -> dict[int, Entry]:
        with self._transaction() as db:
            rows = db.execute("SELECT * FROM photos ORDER BY id").fetchall()
        return {
            photo: Entry(
                Origin(os.fsdecode(path), stamp, bool(uploaded)), tuple(json.loads(box)) or None,
                bool(whole), digest, fingerprint, np.frombuffer(vector, "<f4"),
            )
            for photo, path, stamp, uploaded, box, whole, digest, fingerprint, vector in rows
        }  # fmt: skip

    def save(
        self, entries: Iterable[tuple[int | None, Entry]], uploads: Sequence[tuple[str, bytes]] = ()
    ) -> int:
        """Replace the photos that come with an id, add the others, and count those that are new."""
        new = 0
        with self._transaction(write=True) as db:
            db.executemany("INSERT OR IGNORE INTO uploads VALUES (?, ?)", uploads)
            for photo, each in entries:
                (path, stamp, uploaded), box = each.origin, json.dumps(each.box or [])
                row = (
                    os.fsencode(path), stamp, uploaded, box, each.whole, each.digest,
                    each.fingerprint, each.vector.astype("<f4").tobytes(),
                )  # fmt: skip
                if photo is None:
                    new += db.execute(_INSERT, row).rowcount
                else:
                    db.execute(_UPDATE, (*row, photo))
        return new

    def upload(self, stamp: str) -> bytes:
        with self._transaction() as db:
            query = "SELECT content FROM uploads WHERE stamp = ?"
            return bytes(db.execute(query, (stamp,)).fetchone()[0])

    def records(self) -> dict[int, Record]:
        """The oldest first."""
        with self._transaction() as db:
            query = (
                "SELECT json_group_array(json_array(id, action, json(marks), json(added))) "
                "FROM decisions"
            )
            rows = json.loads(db.execute(query).fetchone()[0])
        return {
            decision: Record(
                action, {photo: list(map(tuple, own)) for photo, own in marks}, [*map(tuple, added)]
            )
            for decision, action, marks, added in sorted(rows)
        }

    def record(self, record: Record) -> int:
        row = record.action, json.dumps(list(record.marks.items())), json.dumps(record.added)
        with self._transaction(write=True) as db:
            return db.execute("INSERT INTO decisions VALUES (NULL, ?, ?, ?)", row).lastrowid or 0

    def forget(self, decision: int) -> None:
        with self._transaction(write=True) as db:
            db.execute("DELETE FROM decisions WHERE id = ?", (decision,))

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with closing(
                sqlite3.connect(
                    address(self._path), timeout=WAIT_SECONDS, isolation_level=None, uri=True
                )
            ) as db:
                db.executescript(
                    "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON; BEGIN IMMEDIATE"
                    if write
                    else "BEGIN"
                )
                yield db
                db.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            raise StoreError(
                f"Cannot {'write' if write else 'read'} the review {self.name}: {error}. Check the "
                "file and its disk, or name another --file."
            ) from error
