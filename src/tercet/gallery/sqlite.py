"""A gallery in one SQLite file. Each call has its own connection, so threads and forks are safe."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tercet.errors import StoreError, TercetError
from tercet.gallery.binding import Binding
from tercet.gallery.store import FORMAT, Store, insert_binding, read_binding
from tercet.model.preprocessing import Floats
from tercet.outputs import PathLike

APPLICATION = int.from_bytes(b"TRCT")
WAIT_SECONDS = 600

SCHEMA = (
    f"PRAGMA application_id = {APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
    """CREATE TABLE model (
        fingerprint TEXT NOT NULL, dimension INTEGER NOT NULL,
        location TEXT NOT NULL, relative_location TEXT, revision INTEGER NOT NULL)""",
    """CREATE TABLE images (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, file TEXT NOT NULL,
        digest INTEGER NOT NULL, vector BLOB NOT NULL, UNIQUE (name, digest))""",
    """CREATE TABLE pictures (
        id INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE, picture BLOB NOT NULL)""",
)


class FileStore(Store):
    VECTOR = "vector", "<f4"

    def __init__(self, path: PathLike) -> None:
        self.name, self.path = os.fspath(path), Path(path).resolve()
        self.place, self.folder = self.path, self.path.parent

    def create(self, binding: Binding) -> Binding:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
            if self.path.stat().st_size == 0:
                self.path.chmod(0o600)
        except OSError as error:
            raise TercetError(f"Cannot create {self.name}: {error.strerror}.") from error
        with self._begin(write=True) as db:
            if not self._check_format(db):
                for statement in SCHEMA:
                    db.execute(statement)
                insert_binding(db, binding)
            return read_binding(db)

    def binding(self) -> Binding | None:
        if not self.path.exists():
            return None
        with self._begin(write=False) as db:
            return read_binding(db) if self._check_format(db) else None

    def _pack(self, vector: Floats) -> bytes:
        return vector.astype("<f4").tobytes()

    def _check_format(self, db: sqlite3.Connection) -> bool:
        """Whether the file holds a gallery and not nothing. Anything else is refused."""
        application, version, tables = (
            db.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if application != APPLICATION and (application or tables):
            raise TercetError(f"{self.name} is another program's database, not a tercet gallery.")
        self._require_known(version)
        return bool(tables)

    @contextmanager
    def _erasing(self) -> Iterator[sqlite3.Connection]:
        """A change after which the file is rewritten.

        Deleting zeroes a row, but not the copies that page splits left behind. The rewrite follows
        a failure too, so that running a killed command again finishes its job.
        """
        try:
            with super()._erasing() as db:
                yield db
        finally:
            with self._connection() as db:
                db.execute("VACUUM")

    @contextmanager
    def _begin(self, write: bool) -> Iterator[sqlite3.Connection]:
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            db.execute("COMMIT")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            address = f"{self.path.as_uri()}?mode=rw"
            with closing(
                sqlite3.connect(address, WAIT_SECONDS, isolation_level=None, uri=True)
            ) as db:
                for setting in (
                    "synchronous = EXTRA",
                    "secure_delete = ON",
                    "foreign_keys = ON",
                    "trusted_schema = OFF",
                ):
                    db.execute(f"PRAGMA {setting}")
                yield db
        except sqlite3.DatabaseError as error:
            raise StoreError(self._explain(error)) from error

    def _explain(self, error: sqlite3.DatabaseError) -> str:
        code = getattr(error, "sqlite_errorname", "")
        if code == "SQLITE_NOTADB":
            return (
                f"{self.name} is not a tercet gallery. The gallery's file comes first in a command."
            )
        if code.startswith("SQLITE_BUSY"):
            return f"Another program has held {self.name} for {WAIT_SECONDS} seconds. Close it."
        if code.startswith("SQLITE_CANTOPEN"):
            cause = (
                "it is a folder, and the file comes first"
                if self.path.is_dir()
                else "it is gone, or you may not use it"
            )
            return f"Cannot open the gallery {self.name}: {cause}."
        if code.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY")):
            return f"Cannot write {self.name}: {error}. Check the free space and the permissions."
        return self._damaged(error)
