"""Decoding many items in one call."""

import itertools

from nara.core.codec import cbor
from nara.core.errors import MalformedMessage
from nara.core.limits import MAX_DEPTH


def one_by_one(items):
    return [cbor.decode(item) for item in items]


def outcome(decode, items):
    try:
        return repr(decode(items))
    except MalformedMessage:
        return "refused"


def test_items_decode_together_exactly_as_they_do_alone():
    deepest = b"\x81" * (MAX_DEPTH - 1) + b"\x80"
    whole = [b"\x01", cbor.encode({"a": [1, b"b"]}), b"\x9f\x01\xff", deepest]
    cut_short = [b"", b"\x81", b"\x82\x01", b"\x9f", b"\xa1", b"\x51", b"\x5f", b"\xc2"]
    trailing = [b"\x01\x01", b"\x01\x01\x01", b"\x01\xff", b"\x01\x9f"]
    refused = [
        b"\x81" + deepest,
        b"\x81\x81" + deepest,
        b"\xa2\x01\x01\x01\x01",
        b"\xc1\x01",
        b"\xff",
    ]
    assert cbor.decode_all(whole) == one_by_one(whole)
    for count in range(4):
        for items in itertools.product(whole + cut_short + trailing + refused, repeat=count):
            assert outcome(cbor.decode_all, items) == outcome(one_by_one, items), items


def test_two_malformed_items_cannot_hide_the_boundary_between_them():
    # The first opens a byte string in chunks, and the second closes it.
    assert outcome(cbor.decode_all, [b"\x01\x5f", b"\xff\x02"]) == "refused"
    assert outcome(cbor.decode_all, [b"\x01\x9f", b"\xff\x02"]) == "refused"
    assert outcome(cbor.decode_all, [b"\x01\x9f\x18", b"\xff\x02"]) == "refused"
