"""Approximate search in a large gallery on a server, through pgvector's HNSW index.

The index holds half-precision vectors and finds the near images. Their distances are exact.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from tercet.errors import StoreError
from tercet.gallery.binding import Binding
from tercet.gallery.index import MOST_TRAINED, STALE, Candidate
from tercet.gallery.store import Database, Store, read_binding
from tercet.labels import Codes
from tercet.model.preprocessing import Floats
from tercet.model.thresholds import FEWEST_PROBES, Crowd
from tercet.progress import say

# A smaller gallery is searched exactly, in memory, as is one with more dimensions than HNSW takes.
INDEXED_FROM, MOST_DIMENSIONS = 100_000, 4000
BREADTH = 200  # hnsw.ef_search
# So many near images are fetched, and more if they show too few identities.
FETCHED = (32, 512, 16_384)
MOST_BUILD_MEGABYTES = 4096
_INDEX = "images_hnsw"


@dataclass(frozen=True)
class Survey:
    """What thresholds need to know of a gallery. It takes seconds, so writers keep it in a table.

    `moment` rises with every change. Each probe has a digest, and distances to its two nearest.
    """

    moment: int
    identities: int
    digests: list[int]
    distances: list[float]

    def holds_at(self, moment: int) -> bool:
        return moment <= self.moment + STALE * self.identities


def exists(db: Database) -> bool:
    return bool(db.execute(f"SELECT to_regclass('tercet.{_INDEX}') IS NOT NULL").fetchone()[0])


def drop(db: Database) -> None:
    db.execute(f"DROP INDEX IF EXISTS tercet.{_INDEX}")


def maintain(store: Store) -> None:
    """Build the index once the gallery is large, and from then on keep its survey fresh."""
    with store.transaction() as db:
        binding, built, count = read_binding(db), exists(db), 0
        # The last id bounds the count, and costs nothing.
        if (
            not built
            and (db.execute("SELECT max(id) FROM images").fetchone()[0] or 0) >= INDEXED_FROM
        ):
            (count,) = db.execute("SELECT count(*) FROM images").fetchone()
    if count >= INDEXED_FROM and binding.dimension <= MOST_DIMENSIONS:
        say(f"Building a search index of {count:,} images. Other enrolments wait for it.")
        try:
            _build(store, count, binding.dimension, parallel=True)
        except StoreError:  # workers need shared memory, of which a container may have little
            _build(store, count, binding.dimension, parallel=False)
    elif not built:
        return
    survey, new = ServerIndex(store, binding, np.zeros(0, int)).survey(None)
    if new:
        with store.transaction(binding.fingerprint, write=True) as db:
            db.execute("DELETE FROM survey")
            db.execute("INSERT INTO survey VALUES (?, ?, ?, ?)", astuple(survey))


def _build(store: Store, count: int, dimension: int, parallel: bool) -> None:
    megabytes = min(count * (2 * dimension + 900) // 2**20 + 64, MOST_BUILD_MEGABYTES)
    with store.transaction(write=True) as db:
        db.execute(f"SET LOCAL maintenance_work_mem = '{megabytes}MB'")
        if not parallel:
            db.execute("SET LOCAL max_parallel_maintenance_workers = 0")
        db.execute(
            f"CREATE INDEX IF NOT EXISTS {_INDEX} ON images "
            f"USING hnsw ((vector::halfvec({dimension})) halfvec_ip_ops)"
        )
        db.execute("DELETE FROM survey")
        db.execute("ANALYZE images")


class ServerIndex:
    """Its search follows every change at once, and its survey in steps."""

    def __init__(self, store: Store, binding: Binding, trained_on: Codes) -> None:
        self._store, self._binding, self._trained_on = store, binding, trained_on
        self._survey: Survey | None = None
        self.identities, self._sizes = 0, dict[str, int]()
        self.crowd: Crowd | None = None

    def refresh(self) -> None:
        if (survey := self.survey(self._survey)[0]) is not self._survey:
            trained = np.isin(survey.digests, self._trained_on).sum()
            fair = trained <= MOST_TRAINED * len(survey.digests)
            self.crowd = (
                Crowd.of_two_nearest(np.reshape(survey.distances, (-1, 2))) if fair else None
            )
            self._survey, self.identities = survey, survey.identities

    def survey(self, known: Survey | None) -> tuple[Survey, bool]:
        """One that still holds, and whether it had to be made."""
        with self._searching() as db:
            query = "SELECT min(id), max(id), (SELECT revision FROM model) FROM images"
            first, last, revision = db.execute(query).fetchone()
            if last is None:
                return Survey(-1, 0, [], []), False
            if known and known.holds_at(last + revision):
                return known, False
            for row in db.execute("SELECT * FROM survey").fetchall():
                if (stored := Survey(*row)).holds_at(last + revision):
                    return stored, False
            query = "SELECT count(*) FROM (SELECT DISTINCT name FROM images) AS names"
            (identities,) = db.execute(query).fetchone()
            return Survey(last + revision, identities, *self._probe(db, first, last)), True

    def images_of(self, name: str) -> int:
        return self._sizes[name]

    def search(self, queries: Floats, count: int) -> Iterator[list[Candidate]]:
        nearest = (
            "SELECT name, min(distance), (SELECT count(*) FROM images WHERE name = near.name) "
            f"FROM near GROUP BY name ORDER BY 2, 1 LIMIT {count}"
        )
        with self._searching() as db:
            found = [self._among_near(db, nearest, query, count) for query in queries]
        for rows in found:
            if not rows:
                raise StoreError(f"{self._store.name} was emptied during the search.")
            self._sizes.update((name, images) for name, _, images in rows)
            yield [Candidate(name, distance) for name, distance, _ in rows]

    def _probe(self, db: Database, first: int, last: int) -> tuple[list[int], list[float]]:
        """As in memory, each identity is stood for by its first image."""
        probes = db.execute(
            f"SELECT DISTINCT ON (name) name, digest, {self._store.VECTOR[0]} FROM images "
            "WHERE name = ANY (ARRAY (SELECT (SELECT name FROM images WHERE id >= place ORDER BY "
            "id LIMIT 1) FROM unnest(?::bigint[]) AS place)) ORDER BY name, id",
            (np.linspace(first, last, FEWEST_PROBES).astype(int).tolist(),),
        ).fetchall()
        names, digests, packed = zip(*probes, strict=True)
        others = (
            "SELECT distance FROM near WHERE name <> ? AND NOT EXISTS (SELECT FROM images "
            "WHERE name = near.name AND id < near.id) ORDER BY 1 LIMIT 2"
        )
        vectors = self._store.unpack(packed, self._binding.dimension)
        found = [
            self._among_near(db, others, vector, 2, name)
            for name, vector in zip(names, vectors, strict=True)
        ]
        return list(digests), [distance for rows in found if len(rows) == 2 for (distance,) in rows]

    def _among_near(
        self, db: Database, select: str, query: Floats, wanted: int, *parameters: Any
    ) -> list[Any]:
        half = f"halfvec({self._binding.dimension})"
        for fetched in FETCHED:
            rows: list[Any] = db.execute(
                "WITH near AS MATERIALIZED (SELECT id, name, (vector <-> ?) ^ 2 AS distance FROM "
                f"images ORDER BY vector::{half} <#> ?::{half} LIMIT {fetched}) {select}",
                (query, query, *parameters),
            ).fetchall()
            if len(rows) >= wanted:
                break
        return rows

    @contextmanager
    def _searching(self) -> Iterator[Database]:
        with self._store.transaction(self._binding.fingerprint) as db:
            db.execute(
                f"SELECT set_config('hnsw.ef_search', '{BREADTH}', true), "
                "set_config('hnsw.iterative_scan', 'relaxed_order', true)"
            )
            yield db
