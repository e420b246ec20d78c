"""Approximate search in a large gallery on a server, through pgvector's HNSW index.

The index holds half-precision vectors and finds the near images. Their distances are exact.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tercet.errors import StoreError
from tercet.gallery.binding import Binding
from tercet.gallery.index import MOST_TRAINED, STALE, Candidate
from tercet.gallery.store import Database, Store, read_binding
from tercet.labels import Codes
from tercet.model.preprocessing import Floats
from tercet.model.thresholds import FEWEST_ENROLLED, FEWEST_PROBES, Crowd
from tercet.progress import say

# A smaller gallery is searched exactly, in memory, as is one with more dimensions than HNSW takes.
INDEXED_FROM, MOST_DIMENSIONS = 100_000, 4000
BREADTH = 200  # hnsw.ef_search
# So many near images are fetched, and more if they show too few identities.
FETCHED = (32, 512, 16_384)
MOST_BUILD_MEGABYTES = 4096
_INDEX = "images_hnsw"


def exists(db: Database) -> bool:
    return db.execute(f"SELECT to_regclass('tercet.{_INDEX}') IS NOT NULL").fetchone()[0]  # type: ignore[no-any-return]


def drop(db: Database) -> None:
    db.execute(f"DROP INDEX IF EXISTS tercet.{_INDEX}")


def build_if_large(store: Store) -> None:
    with store.transaction() as db:
        dimension = read_binding(db).dimension
        if exists(db) or dimension > MOST_DIMENSIONS:
            return
        # The last id bounds the count, and costs nothing.
        if (db.execute("SELECT max(id) FROM images").fetchone()[0] or 0) < INDEXED_FROM:
            return
        if (count := db.execute("SELECT count(*) FROM images").fetchone()[0]) < INDEXED_FROM:
            return
    say(f"Building a search index of {count:,} images. Other enrolments wait for it.")
    try:
        _build(store, count, dimension, parallel=True)
    except StoreError:  # workers need shared memory, of which a container may have little
        _build(store, count, dimension, parallel=False)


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
        db.execute("ANALYZE images")


class ServerIndex:
    """It follows every change at once. The number of identities and their crowd follow in steps."""

    def __init__(self, store: Store, binding: Binding, trained_on: Codes) -> None:
        self._store, self._binding, self._trained_on = store, binding, trained_on
        self._measured_at, self._sizes = -np.inf, dict[str, int]()
        self.identities = 0
        self.crowd: Crowd | None = None

    def refresh(self) -> None:
        with self._searching() as db:
            query = "SELECT min(id), max(id), (SELECT revision FROM model) FROM images"
            first, last, revision = db.execute(query).fetchone()
            if last is None:
                self.identities = 0
            elif last + revision > self._measured_at + STALE * self.identities:
                query = "SELECT count(*) FROM (SELECT DISTINCT name FROM images) AS names"
                (self.identities,) = db.execute(query).fetchone()
                self.crowd, self._measured_at = self._measure(db, first, last), last + revision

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

    def _measure(self, db: Database, first: int, last: int) -> Crowd | None:
        """As in memory, each identity is stood for by its first image."""
        probes = db.execute(
            f"SELECT DISTINCT ON (name) name, digest, {self._store.VECTOR[0]} FROM images "
            "WHERE name = ANY (ARRAY (SELECT (SELECT name FROM images WHERE id >= place ORDER BY "
            "id "
            "LIMIT 1) FROM unnest(?::bigint[]) AS place)) ORDER BY name, id",
            (np.linspace(first, last, FEWEST_PROBES).astype(int).tolist(),),
        ).fetchall()
        names, digests, packed = zip(*probes, strict=True)
        if len(names) < FEWEST_ENROLLED or np.isin(digests, self._trained_on).mean() > MOST_TRAINED:
            return None
        others = (
            "SELECT distance FROM near WHERE name <> ? AND NOT EXISTS (SELECT FROM images "
            "WHERE name = near.name AND id < near.id) ORDER BY 1 LIMIT 2"
        )
        vectors = self._store.unpack(packed, self._binding.dimension)
        found = [
            self._among_near(db, others, vector, 2, name)
            for name, vector in zip(names, vectors, strict=True)
        ]
        return Crowd.of_two_nearest(np.array([rows for rows in found if len(rows) == 2]))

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
