import os
import random
import subprocess
import sys
import time
from pathlib import Path

import lmdb
import pytest
import trio

from nara.core.errors import BadInput
from nara.core.limits import KIB, MIB
from nara.host.lmdb.store import open_store
from nara.runtime.formats.version import FORMAT_KEY
from tests.contracts.stores import commit, everything, start_commit, try_commit
from tests.host.conftest import fill
from tests.internals import database_of

CHILD = """
import itertools, resource, sys, trio
from pathlib import Path
from nara.host.lmdb.store import open_store
from tests.contracts.stores import commit, try_commit

async def main():
    async with open_store(Path(sys.argv[1])) as store:
{}
trio.run(main)
"""


def spawn(folder, body, before=""):
    return subprocess.Popen(
        [sys.executable, "-c", before + CHILD.format(body), folder],
        cwd=Path(__file__).parents[3],
        stdout=subprocess.PIPE,
    )


async def test_files_are_private(tmp_path):
    async with open_store(tmp_path / "store"):
        assert {file.stat().st_mode & 0o777 for file in (tmp_path / "store").iterdir()} == {0o600}


async def test_map_grows_while_reads_go_on(tmp_path):
    wanted = {}
    async with open_store(tmp_path) as store:
        for number, size in enumerate([1, 3 * MIB, 3 * MIB, 16 * MIB]):
            batch = {b"k%d" % number: bytes([number]) * size}
            finished, outcomes = start_commit(store, batch)
            while not finished.is_set():
                assert everything(store) == wanted
                await trio.sleep(0.001)
            assert outcomes == [None]
            wanted |= batch
    async with open_store(tmp_path) as store:
        assert everything(store) == wanted


async def test_rewriting_one_key_does_not_grow_the_file(tmp_path):
    async with open_store(tmp_path) as store:
        size = (tmp_path / "data.mdb").stat().st_size
        for _ in range(60):
            await commit(store, {b"k": bytes(200 * KIB)})
        assert (tmp_path / "data.mdb").stat().st_size == size


async def test_keys_that_rise_past_all_others_fill_their_pages(tmp_path):
    async with open_store(tmp_path) as store:
        for start in range(0, 2_000, 50):
            rising = {b"z" + n.to_bytes(8): bytes(220) for n in range(start, start + 50)}
            await commit(store, {b"m": b"%d" % start, **rising})
        assert len(everything(store)) == 2_001
        pages = database_of(store).env.stat()
        assert pages["leaf_pages"] * pages["psize"] < 2_000 * 250


async def test_many_keys_that_rise_before_others_fill_most_of_their_pages(tmp_path):
    async with open_store(tmp_path) as store:
        await commit(store, {b"m": b""})
        for start in range(0, 5_000, 1_000):
            rising = {b"i" + n.to_bytes(49): bytes(20) for n in range(start, start + 1_000)}
            await commit(store, rising)
        assert len(everything(store)) == 5_001
        pages = database_of(store).env.stat()
        assert 0.7 * pages["leaf_pages"] * pages["psize"] < 5_000 * 80


async def test_closing_waits_for_a_commit_even_when_cancelled(tmp_path):
    with trio.CancelScope() as scope:
        async with open_store(tmp_path) as store:
            scope.cancel()
            with trio.CancelScope(shield=True):
                await commit(store, {b"while stopping": b""})
            start_commit(store, {b"needs growth": bytes(8 * MIB)})
    async with open_store(tmp_path) as store:
        assert list(everything(store)) == [b"needs growth", b"while stopping"]


async def test_error_inside_the_block_comes_out_ungrouped(tmp_path):
    with pytest.raises(BadInput, match="mine"):
        async with open_store(tmp_path):
            raise BadInput("mine")


def set_format(folder, version):
    with lmdb.open(str(folder)) as env, env.begin(write=True) as transaction:
        transaction.delete(FORMAT_KEY) if version is None else transaction.put(FORMAT_KEY, version)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: set_format(folder, b"3"), "format 3.*Upgrade nara"),
        (lambda folder: set_format(folder, None), "no format version"),
        (lambda folder: (folder / "data.mdb").write_bytes(b"junk" * 9000), "damaged"),
        (lambda folder: os.truncate(folder / "data.mdb", 0), "is empty.*nara reset-store"),
        (lambda folder: os.truncate(folder / "data.mdb", 100), "damaged"),
        (lambda folder: os.truncate(folder / "data.mdb", 200 * KIB), "cut short"),
    ],
)
async def test_unreadable_store_is_refused_and_left_alone(tmp_path, spoil, message):
    async with open_store(tmp_path) as store:
        await commit(store, {b"k": bytes(MIB)})
    spoil(tmp_path)
    before = (tmp_path / "data.mdb").read_bytes()
    with pytest.raises(BadInput, match=message):
        async with open_store(tmp_path):
            pass
    assert (tmp_path / "data.mdb").read_bytes() == before


async def test_sigkill_loses_no_acknowledged_commit_and_tears_none(tmp_path):
    body = """
        for number in itertools.count(int(store.get(b"k0") or 0) + 1):
            batch = {b"k%d" % key: b"%0500d" % number for key in range(200)}
            await commit(store, batch)
            print(number, flush=True)
    """
    draw = random.Random(1)
    for _ in range(4):
        with spawn(tmp_path, body) as child:
            first = child.stdout.readline()
            time.sleep(draw.uniform(0, 0.05))
            child.kill()
            acknowledged = int((first + child.stdout.read()).split()[-1])
        async with open_store(tmp_path) as store:
            numbers = [int(value) for value in everything(store).values()]
        assert numbers in ([acknowledged] * 200, [acknowledged + 1] * 200)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_store_grows_under_an_address_cap_and_survives_reaching_it(tmp_path):
    body = """
        await commit(store, {b"a": bytes(20 << 20)})
        too_much = bytes(40 << 20)
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (60 << 20), 2 << 30))
        print(await try_commit(store, {b"b": too_much}))
        await commit(store, {b"c": b"1"})
        print(len(store.get(b"a")) >> 20, store.get(b"b"), store.get(b"c"))
    """
    cap = "import resource; resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))"
    with spawn(tmp_path, body, before=cap) as child:
        refusal, after = child.stdout.read().splitlines()
    assert b"cannot grow" in refusal
    assert after == b"20 None b'1'"


async def test_full_disk_warns_then_fails_cleanly_then_recovers(small_disk):
    async with open_store(small_disk / "store") as store:
        assert not store.full
        fill(small_disk, leave=512 * KIB)
        await commit(store, {b"accepted": b"1"})
        assert store.full
        fill(small_disk, leave=0)
        assert isinstance(await try_commit(store, {b"accepted": None, b"b": bytes(MIB)}), OSError)
        assert everything(store) == {b"accepted": b"1"}
    async with open_store(small_disk / "store") as store:
        assert store.full
        (small_disk / "filler").unlink()
        with trio.fail_after(30):
            while store.full:
                await trio.sleep(0.05)
        await commit(store, {b"b": bytes(MIB)})
        assert list(everything(store)) == [b"accepted", b"b"]


async def test_new_store_on_a_full_disk_is_refused(small_disk):
    fill(small_disk, leave=0)
    with pytest.raises(BadInput, match="No space left"):
        async with open_store(small_disk / "store"):
            pass


async def test_failed_write_leaves_the_same_opening_usable(tmp_path):
    body = """
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
        print(type(await try_commit(store, {b"a": bytes(2 << 20)})).__name__, store.get(b"a"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        await commit(store, {b"a": bytes(2 << 20)})
        print(len(store.get(b"a")) >> 20)
    """
    with spawn(tmp_path, body) as child:
        assert child.stdout.read().splitlines() == [b"OSError None", b"2"]
