"""Decides when to fetch: compares peers' heartbeats with this node's streams.

Each node pulls what it lacks. A stream runs one fetch at a time, and its peers wait in a queue.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from types import MappingProxyType

import msgspec

from nara.core.drops import DropReason
from nara.core.limits import MAX_ORDER
from nara.core.ports import Clock, LogSink
from nara.core.positions import END, POSITION_BYTES, START, bound_at
from nara.mesh import frames
from nara.mesh.frames import Advert, Answer, Query
from nara.mesh.links import Links
from nara.mesh.sync import reconcile
from nara.mesh.sync.fetch import Fetch, Replica
from nara.mesh.sync.receipts import Limited, Receipts
from nara.mesh.sync.reconcile import HeldStream

# The node with fewer events fetches first, which usually ends the difference. The other waits.
_BEATS_TO_DEFER = 3
# Wait this long after an empty fetch. A stream that removes events rarely matches while it is busy.
_COOLDOWN_SECONDS = 3.0


class _Difference(msgspec.Struct):
    """A peer's latest advert of a stream, which does not match ours."""

    advert: Advert
    horizon: int
    urgent: bool
    """Whether events in flight cannot be the cause: the link is new, or the advert is constant."""
    settled: bool = False
    """Whether this node has caught up with the peer, and has fetched nothing from it since."""
    changing: bool = True
    """Whether the advert differs from the one before."""
    beats: int = 0
    last_empty: tuple[bytes, int] | None = None
    """The advert's fingerprint and our stream's `reopenings` at the last empty fetch."""


class _Waiter(msgspec.Struct):
    """A `reconcile_all` call, with the (stream, peer) pairs that it still waits for."""

    left: set[tuple[bytes, str]]
    done: Callable[[], None]


class _FetchQueue(msgspec.Struct):
    """One stream's running fetch, and the peers that wait to be fetched from."""

    peers: dict[str, list[_Waiter]] = msgspec.field(default_factory=dict)
    fetch: Fetch | None = None
    waiters: list[_Waiter] = msgspec.field(default_factory=list)
    basis: tuple[bytes, int] | None = None


class Sync:
    """One node's anti-entropy: builds its adverts, runs its fetches and answers peers' queries."""

    def __init__(
        self,
        replica: Replica,
        links: Links,
        clock: Clock,
        log: LogSink,
        limited: Mapping[bytes, Limited] = MappingProxyType({}),
    ) -> None:
        self._replica, self._links, self._clock, self._log = replica, links, clock, log
        # Start from the time, so that an answer to a query from before a restart is not accepted.
        self._numbers = itertools.count(max(0, clock.wall_us()))
        self._limited, self._receipts = limited, Receipts(limited, links, self._numbers)
        self._queues: dict[bytes, _FetchQueue] = defaultdict(_FetchQueue)
        self._differences: dict[str, dict[bytes, _Difference]] = {}
        self._cooldown_until: dict[bytes, float] = {}
        self._cached_at, self._cached = -1, (0, b"")
        self._stopped = False
        self.suspended: dict[str, set[bytes]] = {}
        """By peer, the streams on whose key the two nodes disagree."""

    @property
    def busy(self) -> bool:
        """Whether a fetch is running or queued."""
        return bool(self._queues)

    def in_sync(self, peer_id: str) -> bool:
        """Whether the peer's last heartbeat matched on every stream that both hold.

        A stream that removes old events rarely matches exactly while it is busy, and never if the
        peer keeps more of it. It counts as matching unless one of the nodes is missing events.
        """
        differences = self._differences.get(peer_id)
        if (
            differences is None
            or self.suspended.get(peer_id)
            or self._receipts.lacks_events(peer_id)
        ):
            return False
        return all(self._differs_only_by_removal(key, each) for key, each in differences.items())

    def behind(self) -> dict[bytes, tuple[int, int]]:
        """Return (events held, most advertised) for each stream of which a peer has more.

        Events that this node would not keep do not count.
        """
        gaps: dict[bytes, tuple[int, int]] = {}
        for differences in self._differences.values():
            for stream_id, difference in differences.items():
                advert, high = difference.advert, bound_at(difference.horizon)
                stream, limited = self._replica.streams[stream_id], self._limited.get(stream_id)
                if advert.floor < stream.floor:
                    continue  # The advert does not say how many of its events are above our floor.
                held, wanted = stream.summary(advert.floor, high).size, advert.size
                if limited is not None and limited.limit.keep:
                    wanted = min(wanted, limited.limit.keep)
                if wanted > max(held, gaps.get(stream_id, (0, 0))[1]):
                    gaps[stream_id] = (held, wanted)
        return gaps

    def adverts(self, horizon: int) -> bytes:
        top, full = self._full_adverts()
        return full if horizon > top else self._encode(bound_at(horizon))

    def heard_adverts(self, peer_id: str, horizon: int, data: bytes) -> None:
        if self._limited:
            self._receipts.heard_adverts(peer_id, horizon, frames.decode(data, frames.LimitAdverts))
        top, full = self._full_adverts()
        if data == full and horizon > top:
            if self._differences.get(peer_id, True) or self.suspended:
                self._differences[peer_id] = {}
                self.suspended.pop(peer_id, None)
            return self._resume_waiting() if self._queues else None
        before, differences = self._differences.get(peer_id, {}), {}
        is_first, suspended = peer_id not in self._differences, set()
        adverts: list[Advert] = frames.decode(data, frames.Adverts)
        for advert in adverts:
            if (stream := self._replica.streams.get(advert.stream)) is None:
                continue
            reach = MAX_ORDER + 1 if stream.ignores_horizon else horizon
            if advert.rule != stream.rule:
                suspended.add(stream.id)
            elif _differs(stream, advert, reach) or _lacks_oldest(stream, advert, reach):
                if (difference := before.get(stream.id)) is None:
                    difference = _Difference(advert, reach, urgent=is_first, settled=not is_first)
                else:
                    difference.changing = difference.advert.fingerprint != advert.fingerprint
                    difference.urgent |= not difference.changing
                differences[stream.id] = difference
                difference.advert, difference.horizon = advert, reach
                difference.beats += 1
        self._differences[peer_id] = differences
        self._suspend(peer_id, suspended)
        for stream_id in differences:
            self._queues[stream_id].peers.setdefault(peer_id, [])
        self._resume_waiting()

    def heard_query(self, peer_id: str, body: bytes) -> None:
        query: Query = frames.decode(body, Query)
        stream = self._replica.streams.get(query.stream)
        answer = Answer(query.number, query.stream)
        if stream is not None and stream.rule == query.rule:
            answer = reconcile.answer(stream, query, self._replica.public_key)
        self._links.send(peer_id, frames.ANSWER, frames.encode(answer))

    def heard_answer(self, peer_id: str, body: bytes) -> None:
        answer: Answer = frames.decode(body, Answer)
        if self._receipts.answered(peer_id, answer):
            return
        queue = self._queues.get(answer.stream)
        fetch = None if queue is None else queue.fetch
        if fetch is None or fetch.peer_id != peer_id or not fetch.answered(answer, len(body)):
            self._links.dropped(DropReason.STALE_FRAME)

    def reconcile_all(self, done: Callable[[], None]) -> None:
        """Call `done` once every stream has been reconciled with each peer that stays linked."""
        pairs = list(itertools.product(self._replica.streams, self._links.online))
        if not pairs:
            return done()
        waiter = _Waiter(set(pairs), done)
        for stream_id, peer_id in pairs:
            self._queues[stream_id].peers.setdefault(peer_id, []).append(waiter)
        self._resume_waiting()

    def left(self, peer_id: str) -> None:
        self._differences.pop(peer_id, None)
        self._receipts.left(peer_id)
        for stream_id, queue in list(self._queues.items()):
            _mark_done(queue.peers.pop(peer_id, []), stream_id, peer_id)
            if queue.fetch is not None and queue.fetch.peer_id == peer_id:
                queue.fetch.give_up()

    def stop(self) -> None:
        self._stopped = True
        for queue in self._queues.values():
            if queue.fetch is not None:
                queue.fetch.cancel()
        self._queues.clear()

    def _differs_only_by_removal(self, stream_id: bytes, difference: _Difference) -> bool:
        """Whether the two nodes differ only because they remove old events at different times."""
        stream, queue = self._replica.streams[stream_id], self._queues.get(stream_id)
        catching_up = queue is not None and queue.fetch is not None and queue.fetch.gained > 0
        if catching_up or not (stream.evicts and self._replica.has_room()):
            return False
        # The advert of a peer that keeps more never matches, so only a fetch can settle it.
        keeps_more = difference.advert.floor < stream.floor
        comparable = not _all_too_recent(stream.floor, difference.horizon)
        excused = difference.changing or (keeps_more and comparable)
        # With a short ttl, all that the advert covers has expired here, so no fetch ever starts.
        expired = comparable and stream.floor >= bound_at(difference.horizon)
        return (difference.settled or expired) and excused and not _is_ahead(stream, difference)

    def _full_adverts(self) -> tuple[int, bytes]:
        """Return the highest order held, and the adverts for any later horizon. Both are cached."""
        if self._cached_at != (generation := self._replica.generation):
            streams = self._replica.streams.values()
            top = max((each.top for each in streams if not each.ignores_horizon), default=START)
            highest = -1 if top == START else int.from_bytes(top[:8])
            self._cached_at, self._cached = generation, (highest, self._encode(END))
        return self._cached

    def _encode(self, high: bytes) -> bytes:
        adverts = []
        for _, stream in sorted(self._replica.streams.items()):
            held = stream.summary(stream.floor, END if stream.ignores_horizon else high)
            advert = [stream.id, stream.rule, stream.floor, held.size, held.fingerprint]
            if (limited := self._limited.get(stream.id)) is not None:
                advert += [limited.limit.keep, limited.limit.ttl_seconds]
            adverts.append(advert)
        return frames.encode(adverts)

    def _suspend(self, peer_id: str, stream_ids: set[bytes]) -> None:
        for stream_id in sorted(stream_ids - self.suspended.get(peer_id, set())):
            stream = self._replica.streams[stream_id]
            event = (
                f"{stream.kind} version {stream.version} is suspended between this node and "
                f'{self._links.known[peer_id].name}: they disagree on its key or on keep="latest". '
                "Run the same declaration on both, or give one of them a new version"
            )
            self._log({"level": "warning", "event": event})
        self.suspended[peer_id] = stream_ids

    def _resume_waiting(self) -> None:
        for stream_id, queue in list(self._queues.items()):
            if queue.fetch is None:
                self._start_next(self._replica.streams[stream_id], queue)

    def _start_next(self, stream: HeldStream, queue: _FetchQueue) -> None:
        if self._stopped or not self._replica.has_room():
            return
        while queue.peers:
            peer_id = next(iter(queue.peers))
            queue.waiters, queue.basis = queue.peers.pop(peer_id), None
            if peer_id not in self._links.online:  # Links can end together, before `left` is told.
                _mark_done(queue.waiters, stream.id, peer_id)
                continue
            span = (START, END) if queue.waiters else self._range_to_fetch(stream, peer_id, queue)
            if span is not None:
                queue.fetch = Fetch(
                    stream,
                    peer_id,
                    span,
                    replica=self._replica,
                    links=self._links,
                    clock=self._clock,
                    numbers=self._numbers,
                    finished=self._finished,
                )
                return queue.fetch.advance()
        self._queues.pop(stream.id, None)

    def _range_to_fetch(
        self, stream: HeldStream, peer_id: str, queue: _FetchQueue
    ) -> reconcile.Range | None:
        """Return the range to fetch from this peer, or None if a fetch would not help yet."""
        difference = self._differences.get(peer_id, {}).get(stream.id)
        if difference is None or not _differs(stream, difference.advert, difference.horizon):
            return None
        advert, high = difference.advert, bound_at(difference.horizon)
        basis = (advert.fingerprint, stream.reopenings)
        if (
            not advert.size
            or difference.last_empty == basis
            or max(advert.floor, stream.floor) >= high
        ):
            return None
        if not difference.urgent and self._clock.monotonic() < self._cooldown_until.get(
            stream.id, 0
        ):
            return None
        if _is_ahead(stream, difference) and difference.beats < _BEATS_TO_DEFER:
            return None
        difference.beats, difference.urgent, queue.basis = 0, False, basis
        return advert.floor, high

    def _finished(self, fetch: Fetch) -> None:
        stream, peer_id = fetch.stream, fetch.peer_id
        queue = self._queues[stream.id]
        queue.fetch = None
        if fetch.complete or peer_id not in self._links.online:
            _mark_done(queue.waiters, stream.id, peer_id)
        elif queue.waiters:
            queue.peers.setdefault(peer_id, []).extend(queue.waiters)
        difference = self._differences.get(peer_id, {}).get(stream.id)
        if difference is not None:
            difference.settled = fetch.complete and not fetch.gained
        if difference is not None and difference.settled:
            difference.last_empty = queue.basis
            if stream.evicts:
                self._cooldown_until[stream.id] = self._clock.monotonic() + _COOLDOWN_SECONDS
        self._start_next(stream, queue)


def _differs(stream: HeldStream, advert: Advert, horizon: int) -> bool:
    return stream.summary(advert.floor, bound_at(horizon)).fingerprint != advert.fingerprint


def _all_too_recent(floor: bytes, horizon: int) -> bool:
    """Whether adverts leave out every event of a `keep` stream, whose floor is its oldest event."""
    return len(floor) == POSITION_BYTES and floor > bound_at(horizon)


def _lacks_oldest(stream: HeldStream, advert: Advert, horizon: int) -> bool:
    """Whether a peer has events that its advert leaves out, and this node has none of them."""
    return _all_too_recent(advert.floor, horizon) and advert.floor > stream.top


def _is_ahead(stream: HeldStream, difference: _Difference) -> bool:
    advert = difference.advert
    return stream.summary(advert.floor, bound_at(difference.horizon)).size > advert.size


def _mark_done(waiters: list[_Waiter], stream_id: bytes, peer_id: str) -> None:
    for waiter in waiters:
        waiter.left.remove((stream_id, peer_id))
        if not waiter.left:
            waiter.done()
