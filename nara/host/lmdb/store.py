"""The Store port on LMDB.

Each commit is one transaction on a dedicated thread, synced to disk before `done` is called. Reads
use a snapshot that is renewed just before `done`, so they never wait and never change within a
turn.
"""

import bisect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import lmdb
import msgspec
import trio

from nara.core.ports import Batch
from nara.host.background import in_background
from nara.host.lmdb.environment import Database
from nara.host.lmdb.errors import DAMAGE
from nara.host.lmdb.reader import RawReader
from nara.host.lmdb.room import Room
from nara.runtime.formats.version import FORMAT_KEY
from nara.runtime.storage.checksums import StoreDamaged

_SPACE_CHECK_SECONDS = 1.0
_LONGEST_STAGING_SECONDS = 0.25


class _Commit(msgspec.Struct):
    batch: Batch
    done: Callable[[Exception | None], None]
    writing: Future[Exception | None]


class LmdbStore:
    """The real Store port. Create it with `open_store`, which runs its background tasks."""

    def __init__(self, path: Path) -> None:
        self.commits = 0
        self._database = Database(path)
        self._begin_reading()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="nara-store")
        self._token = trio.lowlevel.current_trio_token()
        self._written = trio.Event()
        self._idle = trio.lowlevel.ParkingLot()
        self._commit: _Commit | None = None
        self._closed = False
        self._room = Room(path, self._database.env)
        self._measure_room()

    def get(self, key: bytes) -> bytes | None:
        return self._reader.get(key)

    def scan(
        self, low: bytes, high: bytes, *, reverse: bool = False
    ) -> Iterator[tuple[bytes, bytes]]:
        return self._reader.scan(low, high, reverse=reverse)

    @property
    def last_commit(self) -> int:
        """The number of the commit that reads show. It keeps counting across restarts."""
        return self._reading.id()

    @contextmanager
    def reading(self) -> Iterator[tuple[RawReader, int]]:
        """Yield a reader that later commits do not affect, and the bytes of the pages in use.

        No commit may be in flight at the start. Once the map has grown, reads raise lmdb.Error.
        """
        env = self._database.env
        pages, transaction = env.stat(), env.begin()
        count = pages["branch_pages"] + pages["leaf_pages"] + pages["overflow_pages"]
        try:
            yield RawReader(transaction), count * pages["psize"]
        finally:
            transaction.abort()

    def commit(self, batch: Batch, done: Callable[[Exception | None], None]) -> None:
        if self._closed:
            raise RuntimeError("the store is closed")
        if self._commit is not None:
            raise RuntimeError("a commit is already in flight")
        self.commits += 1
        self._commit = _Commit(batch, done, self._start_writing(batch))
        self._idle.unpark()

    def _begin_reading(self) -> None:
        self._reading = self._database.env.begin()
        self._reader = RawReader(self._reading)

    def _start_writing(self, batch: Batch) -> Future[Exception | None]:
        written = self._written = trio.Event()
        staged = threading.Event()
        writing = self._writer.submit(_write, self._database.env, batch, staged)
        writing.add_done_callback(lambda _: self._token.run_sync_soon(written.set))
        # lmdb releases the GIL for each key, and a busy event loop then keeps it for 5 ms. So block
        # while the keys are written to memory, which is quick. The wait for the disk comes later.
        staged.wait(_LONGEST_STAGING_SECONDS)
        return writing

    async def _finish_commits(self) -> None:
        while True:
            while (commit := self._commit) is None:
                await self._idle.park()
            error = await self._outcome(commit)
            if isinstance(error, OSError) and self._room.depends_on_reuse():
                error = await self._try_again(commit)
            self._commit = None
            self._room.commit_ended(self._database.env, failed=isinstance(error, OSError))
            self._measure_room()
            commit.done(error)

    async def _try_again(self, commit: _Commit) -> Exception | None:
        """Repeat a failed commit. The pages that one commit frees are usable after the next."""
        for batch in ({}, commit.batch):
            commit.batch, commit.writing = batch, self._start_writing(batch)
            if (error := await self._outcome(commit)) is not None:
                return error
        return None

    def _measure_room(self) -> None:
        if self._commit is None:
            self._room.keep_spare(self._database.env)
        self.full = self._room.is_short(self._database.env)

    async def _outcome(self, commit: _Commit) -> Exception | None:
        """Wait for the write, growing the map as often as it needs, and renew the snapshot."""
        while True:
            await self._written.wait()
            error = commit.writing.result()
            if not isinstance(error, lmdb.MapFullError):
                break
            try:
                self._database.grow(
                    2 * sum(len(k) + len(v or b"") for k, v in commit.batch.items())
                )
            except (lmdb.Error, OSError) as refusal:
                error = OSError(f"the store cannot grow any further: {refusal}")
                break
            self._begin_reading()
            commit.writing = self._start_writing(commit.batch)
        self._reading.abort()
        try:
            self._begin_reading()
        except lmdb.PanicError:
            # After a failed write of its meta page, LMDB refuses everything until it is reopened.
            self._database.reopen()
            self._begin_reading()
        return error

    async def _watch_space(self) -> None:
        while True:
            await trio.sleep(_SPACE_CHECK_SECONDS)
            # Clear stale readers, such as a killed backup, which stop pages from being reused.
            self._database.env.reader_check()
            self._measure_room()

    async def _close(self) -> None:
        self._closed = True
        try:
            if self._commit is not None:
                with trio.CancelScope(shield=True):
                    await self._outcome(self._commit)
        finally:
            self._writer.shutdown()
            self._database.close()


@asynccontextmanager
async def open_store(path: Path) -> AsyncIterator[LmdbStore]:
    """Open or create the store in the folder `path`, or raise BadInput.

    The caller holds the data directory's lock. Leaving the block waits for a commit in flight,
    which then does not call back.
    """
    store = LmdbStore(path)
    try:
        async with in_background(store._finish_commits, store._watch_space):
            yield store
    finally:
        await store._close()


def _write(env: lmdb.Environment, batch: Batch, staged: threading.Event) -> Exception | None:
    try:
        if FORMAT_KEY in batch:
            return ValueError(f"the key {FORMAT_KEY!r} is the store's own")
        with env.begin(write=True) as transaction:
            if not batch:  # LMDB would skip an empty transaction.
                transaction.put(FORMAT_KEY, transaction.get(FORMAT_KEY, b""))
            puts = []
            for key in sorted(batch):
                if (value := batch[key]) is None:
                    transaction.delete(key)
                else:
                    puts.append((key, value))
            cursor = transaction.cursor()
            cursor.last()
            inside = bisect.bisect(puts, cursor.key(), key=lambda put: put[0])
            # Appending fills pages. Any other run of rising keys leaves them half full, so a third
            # of those keys go in later, and fill the pages to three quarters.
            first, later = puts[:inside], puts[2:inside:3]
            del first[2::3]
            cursor.putmulti(first + later)
            given, added = cursor.putmulti(puts[inside:], append=True)
            if added < given:
                raise lmdb.CorruptedError("its last keys are out of order")
            staged.set()
    except lmdb.MapFullError as error:
        return error
    except DAMAGE as error:
        return StoreDamaged(min(batch, default=FORMAT_KEY), key_intact=False, why=str(error))
    except lmdb.Error as error:
        return OSError(f"cannot write to {env.path()}: {error}")
    finally:
        staged.set()
    return None
