"""A gallery's tables, and the SQL that a file and a server share.

Every change is one transaction.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tercet.errors import NotEnrolledError, StoreError, TercetError
from tercet.gallery.binding import Binding
from tercet.gallery.index import Searchable
from tercet.labels import Codes
from tercet.model.embedder import Sample
from tercet.model.preprocessing import Floats

FORMAT = 1
ROWS_AT_ONCE, PICTURES_AT_ONCE = 4096, 512
_BINDING = "fingerprint, dimension, location, relative_location"

Database = Any  # it has execute and executemany, with ? for a parameter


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


class Store(ABC):
    """`name` is safe to show. `folder` is what a model's relative location starts from."""

    name: str
    place: object
    folder: Path | None
    # The SQL for a vector's numbers as bytes, and their type.
    VECTOR: ClassVar[tuple[str, str]]

    @abstractmethod
    def create(self, binding: Binding) -> Binding:
        """Start the gallery, unless another process just has, and return the binding it got."""

    @abstractmethod
    def binding(self) -> Binding | None:
        """None if there is no gallery yet."""

    @abstractmethod
    def _begin(self, write: bool) -> AbstractContextManager[Database]:
        """A reader sees one state throughout. Writers take turns, and are durable once done."""

    @abstractmethod
    def _pack(self, vector: Floats) -> Any: ...

    def own_index(self, binding: Binding, trained_on: Codes) -> Searchable | None:
        """The store's own way to search, if it has one."""
        return None

    def tune(self) -> None:  # noqa: B027
        """Adjust to the gallery's size, after it has grown or got new vectors."""

    def close(self) -> None:  # noqa: B027
        """Let go of any connections. The store can still be used."""

    def _vectors_replaced(self, db: Database) -> None:  # noqa: B027
        """Called before every vector is rewritten."""

    def _ids_given(self, db: Database) -> None:  # noqa: B027
        """Called after rows have been inserted with ids of their own."""

    @contextmanager
    def transaction(
        self, fingerprint: str | None = None, write: bool = False
    ) -> Iterator[Database]:
        with self._begin(write) as db:
            if (
                fingerprint
                and db.execute("SELECT fingerprint FROM model").fetchone()[0] != fingerprint
            ):
                raise StoreError(f"{self.name} has been rebuilt for another model. Open it again.")
            yield db

    @contextmanager
    def _erasing(self) -> Iterator[Database]:
        with self.transaction(write=True) as db:
            yield db
            db.execute("UPDATE model SET revision = revision + 1")

    def rebind(self, binding: Binding) -> None:
        with self.transaction(binding.fingerprint, write=True) as db:
            _bind(db, binding)

    def add(self, entries: Iterable[tuple[str, str, Sample]], fingerprint: str) -> int:
        """Store each (name, file, sample) that its identity lacks, and count those."""
        added = 0
        with self.transaction(fingerprint, write=True) as db:
            for name, file, sample in entries:
                new = db.execute(
                    "INSERT INTO images (name, file, digest, vector) VALUES (?, ?, ?, ?) "
                    "ON CONFLICT DO NOTHING RETURNING id",
                    (name, file, sample.digest, self._pack(sample.vector)),
                ).fetchall()
                added += len(new)
                if new and sample.picture:
                    db.execute("INSERT INTO pictures VALUES (?, ?)", (new[0][0], sample.picture))
        return added

    def changes(self, revision: int, last_id: int, fingerprint: str) -> Changes:
        with self.transaction(fingerprint) as db:
            now, dimension = db.execute("SELECT revision, dimension FROM model").fetchone()
            last_id = last_id if now == revision else 0
            (count,) = db.execute(
                "SELECT count(id) FROM images WHERE id > ?", (last_id,)
            ).fetchone()
            names, digests = list[str](), list[int]()
            vectors = np.empty((count, dimension), np.float32)
            source = f"id, name, digest, {self.VECTOR[0]} FROM images"
            for rows in _pages(db, source, last_id, ROWS_AT_ONCE) if count else ():
                ids, own_names, own_digests, packed = zip(*rows, strict=True)
                vectors[len(names) : len(names) + len(rows)] = self.unpack(packed, dimension)
                last_id = ids[-1]
                names += own_names
                digests += own_digests
        return Changes(now, last_id, names, digests, vectors)

    def identities(self) -> list[Identity]:
        with self.transaction() as db:
            rows = db.execute("SELECT name, count(*) FROM images GROUP BY name ORDER BY name")
            return [Identity(*row) for row in rows]

    def images(self, name: str) -> list[StoredImage]:
        with self.transaction() as db:
            return self._images(db, [name], None)

    def picture(self, name: str, image: int | None) -> bytes | None:
        with self.transaction() as db:
            first = self._images(db, [name], image)[0].id
            found = db.execute("SELECT picture FROM pictures WHERE id = ?", (first,)).fetchone()
        return found[0] if found else None

    def remove(self, names: Sequence[str], image: int | None) -> int:
        with self._erasing() as db:
            ids = [(each.id,) for each in self._images(db, names, image)]
            db.executemany("DELETE FROM images WHERE id = ?", ids)
        return len(ids)

    def rename(self, old: str, new: str, merge: bool) -> int:
        with self._erasing() as db:
            moved = len(self._images(db, [old], None))
            if new == old:
                return moved
            if not merge and db.execute("SELECT 1 FROM images WHERE name = ?", (new,)).fetchone():
                raise TercetError(
                    f"{self.name} has {new} already. To make the two one identity, pass --merge."
                )
            both = "name = ? AND digest IN (SELECT digest FROM images WHERE name = ?)"
            db.execute(f"DELETE FROM images WHERE {both}", (new, old))
            db.execute("UPDATE images SET name = ? WHERE name = ?", (new, old))
        return moved

    def pictures(self, after: int) -> list[tuple[int, str, bytes | None]]:
        """The next few images' ids, names and pictures."""
        with self.transaction() as db:
            source = "id, name, picture FROM images LEFT JOIN pictures USING (id)"
            return next(_pages(db, source, after, PICTURES_AT_ONCE), [])

    def replace_vectors(
        self, vectors: dict[int, tuple[Floats, int | None]], old: str, binding: Binding
    ) -> bool:
        """Move to a new model, or return False if images were enrolled that `vectors` lacks.

        Each vector comes with the image's new digest, or with None to keep the old one.
        """
        with self.transaction(old, write=True) as db:
            if any(each not in vectors for (each,) in db.execute("SELECT id FROM images")):
                return False
            self._vectors_replaced(db)
            rows = ((self._pack(vector), digest, i) for i, (vector, digest) in vectors.items())
            db.executemany(
                "UPDATE images SET vector = ?, digest = coalesce(?, digest) WHERE id = ?", rows
            )
            db.execute("UPDATE model SET revision = revision + 1")
            _bind(db, binding)
        return True

    def copy_to(self, target: "Store") -> int:
        """Fill a new or empty gallery with this one as it is now: with all of it, or nothing."""
        count, taken = 0, TercetError(f"{target.name} holds a gallery already. Name a new one.")
        with self.transaction() as source:
            binding = read_binding(source).moved(self.folder, target.folder)
            if self.place == target.place or (target.binding() and target.identities()):
                raise taken
            target.create(binding)
            with target.transaction(write=True) as db:
                if db.execute("SELECT 1 FROM images LIMIT 1").fetchone():
                    raise taken
                columns = f"id, name, file, digest, {self.VECTOR[0]} FROM images"
                for rows in _pages(source, columns, 0, ROWS_AT_ONCE):
                    vectors = self.unpack([row[-1] for row in rows], binding.dimension)
                    pairs = zip(rows, map(target._pack, vectors), strict=True)
                    copies = [(*row[:-1], vector) for row, vector in pairs]
                    db.executemany("INSERT INTO images VALUES (?, ?, ?, ?, ?)", copies)
                    count += len(rows)
                for rows in _pages(source, "id, picture FROM pictures", 0, PICTURES_AT_ONCE):
                    db.executemany("INSERT INTO pictures VALUES (?, ?)", rows)
                target._ids_given(db)
                db.execute("UPDATE model SET revision = revision + 1")
                _bind(db, binding)
        return count

    def unpack(self, packed: Sequence[bytes], dimension: int) -> Floats:
        if len(joined := b"".join(packed)) != 4 * dimension * len(packed):
            raise StoreError(self._damaged("a vector has the wrong length"))
        return np.frombuffer(joined, self.VECTOR[1]).reshape(-1, dimension).astype(np.float32)

    def _images(self, db: Database, names: Sequence[str], image: int | None) -> list[StoredImage]:
        """These identities' images, or the one among them with this id."""
        found = []
        for name in dict.fromkeys(names):
            query = "SELECT id, file FROM images WHERE name = ? ORDER BY id"
            if not (rows := db.execute(query, (name,)).fetchall()):
                raise NotEnrolledError(
                    f"{self.name} has no identity named {name}. Letter case counts."
                )
            found += [StoredImage(*row) for row in rows]
        chosen = [each for each in found if image in (None, each.id)]
        if found and not chosen:
            ids = ", ".join(str(each.id) for each in found)
            raise NotEnrolledError(f"{names[0]} has no image {image}, only: {ids}.")
        return chosen

    def _require_known(self, version: int) -> None:
        if version > FORMAT:
            raise StoreError(
                f"{self.name} has gallery format {version}, which is newer than this tercet reads "
                f"({FORMAT}). Upgrade tercet."
            )

    def _damaged(self, reason: object) -> str:
        return f"{self.name} is damaged ({reason}). Restore it from a backup, or enrol again."


def read_binding(db: Database) -> Binding:
    return Binding(*db.execute(f"SELECT {_BINDING} FROM model").fetchone())


def insert_binding(db: Database, binding: Binding) -> None:
    db.execute(f"INSERT INTO model ({_BINDING}, revision) VALUES (?, ?, ?, ?, 0)", astuple(binding))


def _bind(db: Database, binding: Binding) -> None:
    db.execute(f"UPDATE model SET ({_BINDING}) = (?, ?, ?, ?)", astuple(binding))


def _pages(db: Database, source: str, after: int, size: int) -> Iterator[list[Any]]:
    query = f"SELECT {source} WHERE id > ? ORDER BY id LIMIT {size}"
    while rows := db.execute(query, (after,)).fetchall():
        yield rows
        after = rows[-1][0]
