"""A gallery in one SQLite file. Each call has its own connection, so threads and forks are safe."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import ClassVar
from urllib.parse import quote

from tercet.errors import StoreError, TercetError
from tercet.gallery.binding import Binding
from tercet.gallery.database import Database
from tercet.gallery.store import Store
from tercet.model.preprocessing import Floats
from tercet.outputs import PathLike
from tercet.progress import say

APPLICATION = int.from_bytes(b"TRCT")
WAIT_SECONDS = 600
OLDEST_SQLITE = (3, 35)

FORMAT_1 = (
    f"PRAGMA application_id = {APPLICATION}",
    """CREATE TABLE model (
        fingerprint TEXT NOT NULL, dimension INTEGER NOT NULL,
        location TEXT NOT NULL, relative_location TEXT, revision INTEGER NOT NULL)""",
    """CREATE TABLE images (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, file TEXT NOT NULL,
        digest INTEGER NOT NULL, vector BLOB NOT NULL, UNIQUE (name, digest))""",
    """CREATE TABLE pictures (
        id INTEGER PRIMARY KEY REFERENCES images ON DELETE CASCADE, picture BLOB NOT NULL)""",
)
# On macOS, only fullfsync makes the drive itself write.
_FOR_WRITING = ("synchronous = EXTRA", "fullfsync = ON", "secure_delete = ON", "foreign_keys = ON")


class FileStore(Store):
    VECTOR = "vector", "<f4"
    WORDS: ClassVar[dict[str, str]] = {"schema": "", "bytes": "blob", "name": "text"}

    def __init__(self, path: PathLike) -> None:
        self.name, self.path = os.fspath(path), Path(path).resolve()
        self.place, self.folder, self._address = self.path, self.path.parent, address(self.path)
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StoreError(
                f"A gallery needs SQLite 3.35 or later, but this Python has "
                f"{sqlite3.sqlite_version}. Use a newer build of Python."
            )

    def create(self, binding: Binding) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
            if self.path.stat().st_size == 0:
                self.path.chmod(0o600)
        except OSError as error:
            raise TercetError(f"Cannot create {self.name}: {error.strerror}.") from error
        super().create(binding)

    def binding(self) -> Binding | None:
        return super().binding() if self.path.exists() else None

    def tune(self) -> None:
        """Rewrite the file, if something has been erased since that was last done.

        Deleting zeroes a row, but not the copies that page splits left behind.
        """
        try:
            with self.transaction() as db:
                erased = db.setting("erased")
            if erased:
                with self._connection(write=True) as connection:
                    connection.execute("VACUUM")
                with self.transaction(write=True) as db:
                    if db.setting("erased") == erased:
                        db.set("erased", None)
        except StoreError as error:
            say(
                "Traces of what was erased may stay in the file until its next change, since it "
                f"could not be rewritten. {error}"
            )

    def _pack(self, vector: Floats) -> bytes:
        return vector.astype("<f4").tobytes()

    def _format(self, connection: sqlite3.Connection) -> int:
        application, version = (
            connection.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version")
        )
        if application == APPLICATION:
            return int(version)
        if application or connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise TercetError(f"{self.name} is another program's database, not a tercet gallery.")
        return 0

    def _set_format(self, db: Database, version: int) -> None:
        db.execute(f"PRAGMA user_version = {version}")

    def _start(self, db: Database) -> None:
        for statement in FORMAT_1:
            db.execute(statement)

    @contextmanager
    def _erasing(self, names: Sequence[str]) -> Iterator[Database]:
        try:
            with super()._erasing(names) as db:
                yield db
                db.set("erased", db.value("SELECT revision + 1 FROM {model}"))
        except StoreError:
            raise
        except TercetError:  # running a killed command again finishes its job
            self.tune()
            raise
        self.tune()

    @contextmanager
    def _begin(self, write: bool, create: bool = False) -> Iterator[sqlite3.Connection]:
        with self._connection(write) as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
            connection.execute("COMMIT")

    @contextmanager
    def _connection(self, write: bool) -> Iterator[sqlite3.Connection]:
        try:
            with closing(
                sqlite3.connect(self._address, timeout=WAIT_SECONDS, isolation_level=None, uri=True)
            ) as connection:
                for setting in ("trusted_schema = OFF", *_FOR_WRITING * write):
                    connection.execute(f"PRAGMA {setting}")
                yield connection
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
        if code.startswith(("SQLITE_CORRUPT", "SQLITE_CONSTRAINT")) or "no such" in str(error):
            return self._damaged(error)
        return f"SQLite cannot use {self.name}: {error}."


def address(path: PurePath) -> str:
    """SQLite takes no host in a URI, so a Windows network path goes whole after an empty one."""
    whole = path.as_posix()
    return f"file://{'/' * (not whole.startswith('/'))}{quote(os.fsencode(whole), '/:')}?mode=rw"
