"""The SQL that a file and a server share. Every change is one transaction."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tercet.errors import NotEnrolledError, StoreError, TercetError
from tercet.gallery.admission import Admitted, StoredPicture
from tercet.gallery.binding import Binding
from tercet.gallery.database import Database
from tercet.gallery.index import Rows, Searchable
from tercet.gallery.schema import FORMAT, MIGRATIONS, tables
from tercet.model.preprocessing import Floats
from tercet.progress import say

ROWS_AT_ONCE, PICTURES_AT_ONCE = 4096, 512
_IMAGE = "id, name, file, digest, enrolled, decoy, flaw, landmarks"

Ids = int | Iterable[int] | None


@dataclass(frozen=True)
class Identity:
    name: str
    images: int


@dataclass(frozen=True)
class StoredImage:
    id: int
    file: str


class Store(ABC):
    """`name` is safe to show. `folder` is what a model's relative location starts from."""

    name: str
    place: object
    folder: Path | None
    # The SQL for a vector's numbers as bytes, and their type.
    VECTOR: ClassVar[tuple[str, str]]
    # How it spells the `schema` before a table, and the types `bytes` and `name`.
    WORDS: ClassVar[dict[str, str]]

    @abstractmethod
    def _begin(self, write: bool, create: bool = False) -> AbstractContextManager[Any]:
        """A reader sees one state throughout. Writers take turns, and are durable once done."""

    @abstractmethod
    def _format(self, connection: Any) -> int:
        """0 if there is no gallery yet."""

    @abstractmethod
    def _set_format(self, db: Database, version: int) -> None: ...

    @abstractmethod
    def _start(self, db: Database) -> None:
        """Make the empty tables of format 1."""

    @abstractmethod
    def _pack(self, vector: Floats) -> Any: ...

    def own_index(self, db: Database, binding: Binding) -> Searchable | None:
        """The store's own way to search, if it has one."""
        return None

    def tune(self) -> None:  # noqa: B027
        """Housekeeping after a change. If it fails, the change stands."""

    def close(self) -> None:  # noqa: B027
        """Let go of any connections. The store can still be used."""

    def _vectors_replaced(self, db: Database) -> None:  # noqa: B027
        """Called before every vector is rewritten."""

    def _ids_given(self, db: Database) -> None:  # noqa: B027
        """Called after rows have been inserted with ids of their own."""

    def create(self, binding: Binding) -> None:
        """Start the gallery, unless another process just has."""
        with self._begin(write=True, create=True) as connection:
            if not self._format(connection):
                self._start(db := self._database(connection, FORMAT))
                columns = "fingerprint, dimension, location, revision"
                db.execute(f"INSERT INTO {{model}} ({columns}) VALUES ('', 0, '', 0)")
                self._migrate(db, 1)
                db.revise(binding)

    def binding(self) -> Binding | None:
        """None if there is no gallery yet."""
        with self._begin(write=False) as connection:
            version = self._format(connection)
            return self._database(connection, version).binding() if version else None

    @contextmanager
    def transaction(
        self, fingerprint: str | None = None, write: bool = False
    ) -> Iterator[Database]:
        """An older format is read as it is, and is migrated by the first write."""
        with self._begin(write) as connection:
            if not (version := self._format(connection)):
                raise StoreError(f"{self.name} is gone.")
            db = self._database(connection, max(version, FORMAT) if write else version)
            if write and version < FORMAT:
                self._migrate(db, version)
            if fingerprint and db.value("SELECT fingerprint FROM {model}") != fingerprint:
                raise StoreError(f"{self.name} was just rebuilt for another model. Try again.")
            yield db
        if write and version < FORMAT:
            say(f"{self.name} now has gallery format {FORMAT}, which earlier tercets cannot read.")

    def rebind(self, binding: Binding) -> None:
        with self.transaction(binding.fingerprint, write=True) as db:
            db.revise(binding)

    def add(
        self, admitted: Iterable[Admitted], fingerprint: str, keep_images: bool
    ) -> list[int | None]:
        """Each image's new id, or None if its identity has it already."""
        ids: list[int | None] = []
        with self.transaction(fingerprint, write=True) as db:
            db.set("keep_images", keep_images)
            for each in admitted:
                image = db.value(
                    "INSERT INTO {images} (name, file, digest, vector, enrolled, decoy, flaw, "
                    "landmarks) VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
                    "ON CONFLICT DO NOTHING RETURNING id",
                    each.name, each.file, each.digest, self._pack(each.vector), time.time_ns(),
                    each.decoy, each.flaw, _as_bytes(each.landmarks),
                )  # fmt: skip
                ids.append(image)
                if image is None:
                    continue
                query = "INSERT INTO {identities} (name) VALUES (?) ON CONFLICT DO NOTHING"
                db.execute(query, (each.name,))
                if each.picture:
                    db.execute("INSERT INTO {pictures} VALUES (?, ?)", (image, each.picture))
                _add_damaged(db, image, each)
        return ids

    def add_quality(self, examined: dict[int, Admitted], fingerprint: str) -> None:
        """For images that were stored without it."""
        with self.transaction(fingerprint, write=True) as db:
            query = "UPDATE {images} SET decoy = ?, flaw = ? WHERE id = ? AND decoy IS NULL"
            for image, each in examined.items():
                if db.execute(query, (each.decoy, each.flaw, image)).rowcount:
                    _add_damaged(db, image, each)
            db.revise()

    def rows(self, found: Sequence[Any], dimension: int) -> Rows:
        """From a query for `self.columns`."""
        ids, names, digests, decoys, packed = zip(*found, strict=True)
        vectors = self.unpack(packed, dimension)
        return Rows(names, vectors, np.array(ids), np.array(digests), np.array(decoys, np.float32))

    @property
    def columns(self) -> str:
        return f"id, name, digest, decoy, {self.VECTOR[0]} FROM {{images}}"

    def damaged(self, db: Database, dimension: int) -> dict[str, Floats]:
        """Each donor's damaged vectors."""
        query = "SELECT name, vectors FROM {damaged} JOIN {images} USING (id) ORDER BY id"
        return {name: _as_floats(each).reshape(-1, dimension) for name, each in db.execute(query)}

    def identities(self) -> list[Identity]:
        with self.transaction() as db:
            rows = db.execute("SELECT name, count(*) FROM {images} GROUP BY name ORDER BY name")
            return [Identity(*row) for row in rows]

    def images(self, name: str) -> list[StoredImage]:
        with self.transaction() as db:
            return self._images(db, [name], None)

    def owners(self, ids: Iterable[int]) -> dict[int, tuple[str, int | None]]:
        with self.transaction() as db:
            among = ", ".join(str(int(each)) for each in [0, *ids])
            rows = db.execute(f"SELECT id, name, enrolled FROM {{images}} WHERE id IN ({among})")
            return {image: (name, enrolled) for image, name, enrolled in rows}

    def picture(self, name: str, image: int | None) -> bytes | None:
        with self.transaction() as db:
            first = self._images(db, [name], image)[0].id
            return db.value("SELECT picture FROM {pictures} WHERE id = ?", first)  # type: ignore[no-any-return]

    def pictures(self, db: Database, where: str, *parameters: Any) -> list[StoredPicture]:
        """The first few images that meet a condition."""
        rows = db.execute(
            "SELECT id, name, picture, landmarks FROM {images} LEFT JOIN {pictures} USING (id) "
            f"WHERE {where} ORDER BY id LIMIT {PICTURES_AT_ONCE}",
            parameters,
        )
        return [
            StoredPicture(image, name, picture, landmarks and _as_floats(landmarks))
            for image, name, picture, landmarks in rows.fetchall()
        ]

    def remove(self, names: Sequence[str], image: Ids) -> int:
        with self._erasing(names) as db:
            ids = [(each.id,) for each in self._images(db, names, image)]
            db.executemany("DELETE FROM {images} WHERE id = ?", ids)
        return len(ids)

    def rename(self, old: str, new: str, merge: bool) -> int:
        if new == old:
            return len(self.images(old))
        with self._erasing([old]) as db:
            moved = len(self._images(db, [old], None))
            if not db.value("SELECT 1 FROM {identities} WHERE name = ?", new):
                db.execute("UPDATE {identities} SET name = ? WHERE name = ?", (new, old))
            elif not merge:
                raise TercetError(
                    f"{self.name} has {new} already. To make the two one identity, pass --merge."
                )
            both = "name = ? AND digest IN (SELECT digest FROM {images} WHERE name = ?)"
            db.execute(f"DELETE FROM {{images}} WHERE {both}", (new, old))
            db.execute("UPDATE {images} SET name = ? WHERE name = ?", (new, old))
        return moved

    def replace_vectors(
        self, embedded: dict[int, tuple[Admitted, int | None]], old: str, binding: Binding
    ) -> bool:
        """Move to a new model, or return False if images were enrolled that `embedded` lacks.

        Each comes with the image's new digest, or with None to keep the old one.
        """
        with self.transaction(old, write=True) as db:
            ids = [image for (image,) in db.execute("SELECT id FROM {images}")]
            if not embedded.keys() >= set(ids):
                return False
            self._vectors_replaced(db)
            db.execute("DELETE FROM {damaged}")
            db.set("survey", None)
            for image in ids:
                each, digest = embedded[image]
                db.execute(
                    "UPDATE {images} SET vector = ?, digest = coalesce(?, digest), decoy = ?, "
                    "flaw = coalesce(flaw, ?) WHERE id = ?",
                    (self._pack(each.vector), digest, each.decoy, each.flaw, image),
                )
                _add_damaged(db, image, each)
            db.revise(binding)
        return True

    def copy_to(self, target: Store) -> int:
        """Fill a new or empty gallery with this one as it is now: with all of it, or nothing."""
        count, taken = 0, TercetError(f"{target.name} holds a gallery already. Name a new one.")
        with self.transaction() as source:
            binding = source.binding().moved(self.folder, target.folder)
            if self.place == target.place or (target.binding() and target.identities()):
                raise taken
            target.create(binding)
            with target.transaction(write=True) as db:
                if db.value("SELECT 1 FROM {images} LIMIT 1"):
                    raise taken
                insert = f"INSERT INTO {{images}} ({_IMAGE}, vector) VALUES ({'?, ' * 8}?)"
                columns = f"{_IMAGE}, {self.VECTOR[0]} FROM {{images}}"
                for rows in source.pages(columns, 0, ROWS_AT_ONCE):
                    vectors = self.unpack([row[-1] for row in rows], binding.dimension)
                    pairs = zip(rows, map(target._pack, vectors), strict=True)
                    db.executemany(insert, [(*row[:-1], vector) for row, vector in pairs])
                    count += len(rows)
                for table in ("{pictures}", "{damaged}"):
                    for rows in source.pages(f"* FROM {table}", 0, PICTURES_AT_ONCE):
                        db.executemany(f"INSERT INTO {table} VALUES (?, ?)", rows)
                names = source.execute("SELECT name FROM {identities}").fetchall()
                db.executemany("INSERT INTO {identities} (name) VALUES (?)", names)
                for name in ("keep_images", "survey"):
                    db.set(name, source.setting(name))
                target._ids_given(db)
                db.revise(binding)
        return count

    def unpack(self, packed: Sequence[bytes], dimension: int) -> Floats:
        if len(joined := b"".join(packed)) != 4 * dimension * len(packed):
            raise StoreError(self._damaged("a vector has the wrong length"))
        return np.frombuffer(joined, self.VECTOR[1]).reshape(-1, dimension)

    @contextmanager
    def _erasing(self, names: Sequence[str]) -> Iterator[Database]:
        """A change after which these identities may have no images left."""
        with self.transaction(write=True) as db:
            yield db
            db.executemany(
                "DELETE FROM {identities} WHERE name = ? "
                "AND NOT EXISTS (SELECT 1 FROM {images} WHERE name = identities.name)",
                [(name,) for name in names],
            )
            db.revise()

    def _database(self, connection: Any, version: int) -> Database:
        if version > FORMAT:
            raise StoreError(
                f"{self.name} has gallery format {version}, which is newer than this tercet reads "
                f"({FORMAT}). Upgrade tercet."
            )
        return Database(connection, self.WORDS | tables(self.WORDS["schema"], version))

    def _migrate(self, db: Database, version: int) -> None:
        for migration in MIGRATIONS[version - 1 :]:
            for statement in migration.statements:
                db.execute(statement)
        db.execute("UPDATE {model} SET id = coalesce(id, ?)", (str(uuid.uuid4()),))
        self._set_format(db, FORMAT)

    def _images(self, db: Database, names: Sequence[str], image: Ids) -> list[StoredImage]:
        """These identities' images, or those among them with these ids."""
        found = []
        for name in dict.fromkeys(names):
            query = "SELECT id, file FROM {images} WHERE name = ? ORDER BY id"
            if not (rows := db.execute(query, (name,)).fetchall()):
                raise NotEnrolledError(
                    f"{self.name} has no identity named {name}. Letter case counts."
                )
            found += [StoredImage(*row) for row in rows]
        if image is None or not found:
            return found
        wanted = set(image) if isinstance(image, Iterable) else {image}
        if missing := wanted - {each.id for each in found}:
            ids = ", ".join(str(each.id) for each in found)
            raise NotEnrolledError(f"{names[0]} has no image {min(missing)}, only: {ids}.")
        return [each for each in found if each.id in wanted]

    def _damaged(self, reason: object) -> str:
        return f"{self.name} is damaged ({reason}). Restore it from a backup, or enrol again."


def _add_damaged(db: Database, image: int, found: Admitted) -> None:
    if found.damaged is not None:
        db.execute("INSERT INTO {damaged} VALUES (?, ?)", (image, _as_bytes(found.damaged)))


def _as_bytes(array: Floats | None) -> bytes | None:
    return None if array is None else array.astype("<f4").tobytes()


def _as_floats(content: bytes) -> Floats:
    return np.frombuffer(content, "<f4")
