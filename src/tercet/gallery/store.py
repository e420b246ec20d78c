"""The gallery file. Every change is one SQLite transaction, which is on disk before it returns."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from tercet.errors import TercetError
from tercet.gallery.binding import Binding
from tercet.model.embedder import Sample
from tercet.model.preprocessing import Floats
from tercet.outputs import PathLike

FORMAT = 1
APPLICATION = int.from_bytes(b"TRCT")
WAIT_SECONDS = 600
ROWS_AT_ONCE = 4096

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


@dataclass(frozen=True)
class Identity:
    name: str
    images: int


@dataclass(frozen=True)
class StoredImage:
    id: int
    file: str


@dataclass(frozen=True)
class Changes:
    """The images after some id. If the revision has moved, others have changed, so it holds all."""

    revision: int
    last_id: int
    names: list[str]
    digests: list[int]
    vectors: Floats


class Store:
    """Each call has its own connection, so a store is safe across threads and forks."""

    def __init__(self, path: PathLike) -> None:
        self.name, self.path = os.fspath(path), Path(path).resolve()

    def create(self, binding: Binding) -> Binding:
        """Start the gallery, unless another process just has, and return the binding it got."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
            if self.path.stat().st_size == 0:
                self.path.chmod(0o600)
        except OSError as error:
            raise TercetError(f"Cannot create {self.name}: {error.strerror}.") from error
        with self._transaction("IMMEDIATE") as db:
            if not self._check_format(db):
                for statement in SCHEMA:
                    db.execute(statement)
                db.execute(
                    "INSERT INTO model VALUES (?, ?, ?, ?, 0)", tuple(asdict(binding).values())
                )
            return _binding(db)

    def binding(self) -> Binding | None:
        """None if there is no gallery yet."""
        if not self.path.exists():
            return None
        with self._transaction() as db:
            return _binding(db) if self._check_format(db) else None

    def rebind(self, binding: Binding) -> None:
        with self._transaction("IMMEDIATE", binding.fingerprint) as db:
            _bind(db, binding)

    def add(self, entries: Iterable[tuple[str, str, Sample]], fingerprint: str) -> int:
        """Store each (name, file, sample) that its identity lacks, and count those."""
        added = 0
        with self._transaction("IMMEDIATE", fingerprint) as db:
            for name, file, sample in entries:
                row = db.execute(
                    "INSERT OR IGNORE INTO images VALUES (NULL, ?, ?, ?, ?)",
                    (name, file, sample.digest, _pack(sample.vector)),
                )
                added += row.rowcount
                if row.rowcount and sample.picture:
                    db.execute(
                        "INSERT INTO pictures VALUES (?, ?)", (row.lastrowid, sample.picture)
                    )
        return added

    def changes(self, revision: int, last_id: int, fingerprint: str) -> Changes:
        with self._transaction(fingerprint=fingerprint) as db:
            now, dimension = db.execute("SELECT revision, dimension FROM model").fetchone()
            last_id = last_id if now == revision else 0
            (newest,) = db.execute("SELECT coalesce(max(id), 0) FROM images").fetchone()
            (count,) = db.execute(
                "SELECT count(id) FROM images WHERE id > ?", (last_id,)
            ).fetchone()
            names, digests = list[str](), list[int]()
            vectors = np.empty((count, dimension), np.float32)
            found = db.execute(
                "SELECT name, digest, vector FROM images WHERE id > ? ORDER BY id", (last_id,)
            )
            while rows := found.fetchmany(ROWS_AT_ONCE):
                packed = b"".join([vector for _, _, vector in rows])
                if len(packed) != 4 * dimension * len(rows):
                    raise sqlite3.DatabaseError("a vector has the wrong length")
                vectors[len(names) : len(names) + len(rows)] = np.frombuffer(packed, "<f4").reshape(
                    -1, dimension
                )
                names += [name for name, _, _ in rows]
                digests += [digest for _, digest, _ in rows]
        return Changes(now, newest, names, digests, vectors)

    def identities(self) -> list[Identity]:
        with self._transaction() as db:
            rows = db.execute("SELECT name, count(*) FROM images GROUP BY name ORDER BY name")
            return [Identity(*row) for row in rows]

    def images(self, name: str) -> list[StoredImage]:
        with self._transaction() as db:
            return self._images(db, name)

    def remove(self, names: Sequence[str], image: int | None) -> int:
        with self._erasing() as db:
            ids = {each.id for name in names for each in self._images(db, name)}
            if image is not None and image not in ids:
                raise TercetError(
                    f"{names[0]} has no image {image}, only: {', '.join(map(str, sorted(ids)))}."
                )
            ids = ids if image is None else {image}
            db.executemany("DELETE FROM images WHERE id = ?", [(each,) for each in ids])
        return len(ids)

    def rename(self, old: str, new: str, merge: bool) -> int:
        with self._erasing() as db:
            moved = len(self._images(db, old))
            taken = db.execute("SELECT 1 FROM images WHERE name = ?", (new,)).fetchone()
            if taken and new != old and not merge:
                raise TercetError(
                    f"{self.name} has {new} already. To make the two one identity, pass --merge."
                )
            db.execute("UPDATE OR REPLACE images SET name = ? WHERE name = ?", (new, old))
        return moved

    def pictures(self, after: int) -> list[tuple[int, str, bytes | None]]:
        """The next few images' ids, names and pictures."""
        with self._transaction() as db:
            query = "SELECT id, name, picture FROM images LEFT JOIN pictures USING (id)"
            return db.execute(f"{query} WHERE id > ? ORDER BY id LIMIT 512", (after,)).fetchall()

    def replace_vectors(self, vectors: dict[int, Floats], old: str, binding: Binding) -> bool:
        """Move to a new model, or return False if images were enrolled that `vectors` lacks."""
        with self._transaction("IMMEDIATE", old) as db:
            if any(each not in vectors for (each,) in db.execute("SELECT id FROM images")):
                return False
            rows = ((_pack(vector), each) for each, vector in vectors.items())
            db.executemany("UPDATE images SET vector = ? WHERE id = ?", rows)
            db.execute("UPDATE model SET revision = revision + 1")
            _bind(db, binding)
        return True

    def _images(self, db: sqlite3.Connection, name: str) -> list[StoredImage]:
        rows = db.execute(
            "SELECT id, file FROM images WHERE name = ? ORDER BY id", (name,)
        ).fetchall()
        if not rows:
            raise TercetError(
                f"{self.name} has no identity named {name}. See: tercet gallery list {self.name}"
            )
        return [StoredImage(*row) for row in rows]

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
        if version > FORMAT:
            raise TercetError(
                f"{self.name} has gallery format {version}, which is newer than this tercet reads "
                f"({FORMAT}). Upgrade tercet."
            )
        return bool(tables)

    @contextmanager
    def _erasing(self) -> Iterator[sqlite3.Connection]:
        """A change after which the file is rewritten.

        Deleting zeroes a row, but not the copies that page splits left behind. The rewrite follows
        a failure too, so that running a killed command again finishes its job.
        """
        try:
            with self._transaction("IMMEDIATE") as db:
                yield db
                db.execute("UPDATE model SET revision = revision + 1")
        finally:
            with self._connection() as db:
                db.execute("VACUUM")

    @contextmanager
    def _transaction(
        self, kind: str = "DEFERRED", fingerprint: str | None = None
    ) -> Iterator[sqlite3.Connection]:
        with self._connection() as db:
            db.execute(f"BEGIN {kind}")
            if fingerprint and db.execute("SELECT fingerprint FROM model").fetchone() != (
                fingerprint,
            ):
                raise TercetError(f"{self.name} has been rebuilt for another model. Open it again.")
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
            raise TercetError(self._explain(error)) from error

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
        return f"{self.name} is damaged ({error}). Restore it from a backup, or enrol again."


def _pack(vector: Floats) -> bytes:
    return vector.astype("<f4").tobytes()


def _binding(db: sqlite3.Connection) -> Binding:
    return Binding(*db.execute("SELECT * FROM model").fetchone()[:4])


def _bind(db: sqlite3.Connection, binding: Binding) -> None:
    columns = ", ".join(f"{name} = :{name}" for name in asdict(binding))
    db.execute(f"UPDATE model SET {columns}", asdict(binding))
