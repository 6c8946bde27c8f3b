"""Strict CBOR, for built-in data types only.

Decoding refuses trailing bytes, duplicate keys, nesting beyond the limit, and every tag but the two
for big integers, so that bytes from a peer can never construct another type.
"""

import io
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import cbor2

from nara.core.errors import MalformedMessage
from nara.core.limits import MAX_DEPTH

_BIGNUM_TAGS = (2, 3)


class _RefuseTags(dict[int, Any]):
    """cbor2 looks each tag up here first, and uses its own decoder after a KeyError."""

    def __missing__(self, tag: int) -> Any:
        if tag in _BIGNUM_TAGS:
            raise KeyError(tag)
        raise MalformedMessage(f"CBOR tag {tag} is not allowed")


_REFUSE_TAGS = _RefuseTags()

encode = cbor2.dumps
EncodeError = cbor2.CBOREncodeError


def decode(data: bytes, max_depth: int = MAX_DEPTH) -> Any:
    """Return the one item in `data`, or raise MalformedMessage."""
    stream = io.BytesIO(data)
    try:
        value = cbor2.load(
            stream, semantic_decoders=_REFUSE_TAGS, max_depth=max_depth, allow_duplicate_keys=False
        )
    except cbor2.CBORError as error:
        if "nesting depth" in str(error):
            raise MalformedMessage(f"it is nested over {MAX_DEPTH} deep. Flatten it") from None
        raise MalformedMessage(f"bad CBOR: {error.__cause__ or error}") from None
    if stream.tell() != len(data):
        raise MalformedMessage(f"bad CBOR: {len(data) - stream.tell()} trailing bytes")
    return value


def decode_all(items: Sequence[bytes]) -> list[Any]:
    """Return `decode` of each, in one call of the decoder, which is costly to set up.

    They are read as one array, with a boundary after each. The boundary is a hash of the items, so
    none contains it, and one that is cut short or has trailing bytes displaces it. It is in a list,
    because two items could wrap a bare byte string as the only chunk of an equal one.
    """
    boundary = [sha256(b"".join(items)).digest()[:16]]
    array = b"\x9f" + encode(boundary).join([*items, b"\xff"])
    values = decode(array, MAX_DEPTH + 1)
    if len(values) != 2 * len(items) or values[1::2] != [boundary] * len(items):
        raise MalformedMessage("bad CBOR: an item is cut short, or has trailing bytes")
    return list(values[::2])


# The CBOR header of a byte string, by the string's size.
_HEADS = [encode(bytes(size))[: -size or None] for size in range(256)]


def byte_string_head(size: int) -> bytes:
    if size < 256:
        return _HEADS[size]
    return b"\x59" + size.to_bytes(2) if size < 2**16 else b"\x5a" + size.to_bytes(4)


def byte_string(data: bytes) -> bytes:
    """Return `encode(data)`, several times faster."""
    size = len(data)
    return (_HEADS[size] if size < 256 else byte_string_head(size)) + data
