import dataclasses
import enum
import math
import os
import subprocess
import sys
import types
from collections import OrderedDict
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal
from uuid import UUID

import msgspec
import pytest

from nara.core.codec import cbor, wire
from nara.core.errors import InvalidPayload, InvalidService, MalformedMessage
from nara.core.messages import values
from nara.core.messages.payloads import Event, Local, Notice, Payload, Request, declaration_of
from nara.core.positions import Retention
from nara.core.units import Duration

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


class Colour(enum.Enum):
    RED = "red"


class Tags(msgspec.Struct, frozen=True):
    names: frozenset[str]


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    names: set[str]
    unit: ClassVar[str] = "cm"


def declare(base=Event, of=str, **keywords):
    namespace = {"__annotations__": {"x": of}, "__module__": __name__}
    keywords = {"kind": "a:b"} | keywords
    return declaration_of(types.new_class("A", (base,), keywords, lambda ns: ns.update(namespace)))


def encode(of, value):
    declaration = declare(of=of)
    return declaration.encode(declaration.cls(value))


def key(of, value):
    return declare(of=of, key="x").content_key((value,))


def test_keywords_become_the_declaration():
    assert declare(key="x", keep="latest", ttl="1m").retention == Retention(("x",), True, 0, 60)
    assert declare(keep=10).retention == Retention(newest=10)
    assert declare(Notice, rate="10/s").rate == (10, 1)
    assert declare(Local, durable=True).durable
    assert declare(version=2, kw_only=True, omit_defaults=True, rename="camel").version == 2


@pytest.mark.parametrize(
    ("base", "keywords", "complaint"),
    [
        (Event, {"kind": "two words"}, "no space"),
        (Event, {"kind": None}, "such as"),
        (Event, {"kind": "nara:mine"}, "reserved"),
        (Event, {"version": 0}, "whole number"),
        (Event, {"version": True}, "whole number"),
        (Event, {"key": "y"}, "not among its fields"),
        (Event, {"keep": "latest"}, "Add key="),
        (Event, {"keep": 0}, "from 1 up"),
        (Event, {"keep": 5, "key": "x"}, "neither key nor ttl"),
        (Event, {"ttl": 0}, "longer than zero"),
        (Event, {"ttl": "soon"}, "not a duration"),
        (Event, {"rate": "1/s"}, "does not apply to a nara.Event"),
        (Event, {"frozen": False}, "frozen"),
        (Event, {"kep": 5}, 'Did you mean "keep"'),
        (Notice, {"rate": "often"}, "not a rate"),
        (Payload, {}, "subclass nara.Event"),
    ],
)
def test_a_declaration_that_cannot_work_fails_where_it_is_written(base, keywords, complaint):
    with pytest.raises(InvalidService, match=f"^A: .*{complaint}"):
        declare(base, **keywords)


def test_a_subclass_does_not_inherit_its_parents_kind():
    class Child(declare().cls):
        pass

    with pytest.raises(InvalidPayload, match="Child is not a payload class"):
        declaration_of(Child)


@pytest.mark.parametrize(
    ("base", "result"),
    [
        (Request[int], int),
        (Request, Any),
        (Request[None], type(None)),
        (Request["Tags"], Tags),
        (Request[list["Tags"]], list[Tags]),
    ],
)
def test_a_request_knows_its_result_type(base, result):
    assert declare(base).result_type == result


@pytest.mark.parametrize(
    ("of", "value"),
    [
        (str, "☃\0"),
        (int, -(2**200)),
        (float, math.inf),
        (bytes, b"\0\xff"),
        (bytearray, bytearray(b"\0\xff")),
        (datetime, NOON),
        (datetime, datetime(2026, 1, 1)),
        (date, date(2026, 1, 1)),
        (timedelta, timedelta(seconds=1.5)),
        (Colour, Colour.RED),
        (UUID, UUID(int=7)),
        (Decimal, Decimal("1.10")),
        (Path, Path("a/b")),
        (object, [1]),
        (Duration, Duration(1.5)),
        (list[Tags], [Tags(frozenset("ab"))]),
        (Box, Box({"a", "b"})),
        (dict[int, bytes], {2: b"b", 1: b"a"}),
        (dict[tuple[int, int], str], {(1, 2): "a"}),
        (set[int | str | None], {1, "a", None}),
        (tuple[int, str] | None, (1, "a")),
    ],
)
def test_sender_and_receiver_see_the_value_that_was_sent(of, value):
    declaration = declare(of=of)
    data, copy = declaration.encode(declaration.cls(value))
    for seen in (copy.x, declaration.decode(data).x):
        assert (type(seen), seen) == (type(value), value)


def test_nan_is_carried():
    assert math.isnan(cbor.decode(encode(float, math.nan)[0])["x"])


def test_the_senders_copy_shares_nothing_with_the_original():
    original = [[1]]
    _, copy = encode(Any, original)
    original[0].append(2)
    assert copy.x == [[1]]


@pytest.mark.parametrize(
    ("of", "value"),
    [
        (str, 5),
        (str, None),
        (str, b"abcd"),
        (str, bytearray(b"abcd")),
        (bytes, "abcd"),
        (int, True),
        (int, 1.5),
        (Annotated[int, msgspec.Meta(ge=0)], -1),
        (float, 10**400),
        (Colour, "green"),
        (list[int], ["1"]),
        (dict[int, str], {"1": "a"}),
        (Any, object()),
        (Any, Box),
        (str, "\ud800"),
        (Any, {"\ud800": 1}),
    ],
    ids=lambda value: ascii(value)[:20].partition(" at ")[0],
)
def test_a_value_that_does_not_fit_is_refused_by_the_sender(of, value):
    with pytest.raises(InvalidPayload, match=r"^A: "):
        encode(of, value)


@pytest.mark.parametrize("of", [Any, list[Any], int])
def test_a_value_that_contains_itself_or_is_too_deep_is_refused(of):
    loop, deep = [], []
    loop.append(loop)
    for _ in range(70):
        deep = [deep]
    for value in (loop, deep):
        with pytest.raises(InvalidPayload):
            encode(of, value)


def test_a_field_of_an_undefined_type_blames_the_class():
    with pytest.raises(InvalidService, match="Missing"):
        encode("Missing", 1)


def test_a_receiver_ignores_unknown_fields_and_refuses_wrong_ones():
    assert declare().decode(cbor.encode({"x": "a", "new": 1})).x == "a"
    for plain in ({}, {"x": 1}, [], {1: 2}):
        with pytest.raises(MalformedMessage):
            declare().decode(cbor.encode(plain))


def encodings_of_sets():
    names = set("abcdefgh")
    cases = [
        (set[str], names),
        (list[str], names),
        (Any, {"in": [names | {1, None}]}),
        (Tags, Tags(frozenset(names))),
        (Box, Box(names)),
        (set[frozenset[str]], {frozenset(names), frozenset("xyz")}),
        (dict[frozenset[str], int], {frozenset(names): 1}),
    ]
    return [(encode(of, value)[0], key(of, value)) for of, value in cases]


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_sets_encode_alike_under_any_hash_seed(hash_seed):
    code = "from tests.core.messages.test_payloads import *; print(encodings_of_sets())"
    output = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        text=True,
    )
    assert output.strip() == str(encodings_of_sets())


@pytest.mark.parametrize(
    ("of", "one", "same", "other"),
    [
        (float, 1, 1.0, 1.5),
        (float, 0.0, -0.0, 1e-300),
        (Colour | None, Colour.RED, "red", None),
        (Decimal, Decimal("1.10"), Decimal("1.1"), Decimal("1.1" + "0" * 40 + "1")),
        (datetime, NOON, NOON.astimezone(timezone(timedelta(hours=2))), NOON + timedelta(1)),
        (dict[str, int], {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2, "b": 1}),
        (tuple[str, str], ("a", "bc"), ["a", "bc"], ("ab", "c")),
    ],
)
def test_content_keys_are_equal_when_the_values_are(of, one, same, other):
    assert key(of, one) == key(of, same) != key(of, other)


@pytest.mark.parametrize("key_values", [(), ("a", "b"), (5,), ("\ud800",)])
def test_a_wrong_key_is_an_invalid_payload(key_values):
    with pytest.raises(InvalidPayload, match="key"):
        declare(key="x").content_key(key_values)


def test_the_json_form_converts_back():
    value = {1: (b"\xff", NOON, {"b", "a"})}
    plain = values.to_json(value)
    assert plain == {"1": ["/w==", "2026-01-01T12:00:00Z", ["a", "b"]]}
    wanted = dict[int, tuple[bytes, datetime, set[str]]]
    assert values.convert(plain, wanted, from_json=True) == value


def test_a_payload_cannot_be_changed():
    with pytest.raises(AttributeError, match="immutable"):
        declare().cls("a").x = "b"


@pytest.mark.parametrize(
    "fields",
    [{"text": enum.StrEnum("Colour", "red").red}, {"data": bytearray(b"x")}, {"level": 1}],
)
def test_the_senders_copy_of_a_flat_payload_is_what_receivers_decode(fields):
    class Flat(Event, kind="test:flat"):
        text: str = ""
        data: bytes = b""
        level: float = 0.0

    data, copy = Flat.__nara__.encode(Flat(**fields))
    assert repr(copy) == repr(Flat.__nara__.decode(data))


class Point(msgspec.Struct, frozen=True):
    at: tuple[float, ...]


class Cell(msgspec.Struct):
    value: int


class LabelledPoint(Point, frozen=True):
    extra: int = 0


class Chain(msgspec.Struct, frozen=True):
    rest: "Chain | None"


@pytest.mark.parametrize(
    ("of", "value"),
    [
        (tuple[Point, ...], (Point((1, 2.5)),)),
        (tuple[Point, ...], [{"at": [1]}]),
        (Point, LabelledPoint((1.0,), 2)),
        (list[str], {"b", "c", "a"}),
        (dict[str, list[Colour]], {"k": ["red", Colour.RED]}),
        (dict[tuple[int, int], bytes], {(1, 2): bytearray(b"x")}),
    ],
)
def test_a_nested_payload_is_encoded_and_copied_as_by_the_general_path(of, value):
    declaration = declare(of=of)
    data, copy = declaration.encode(payload := declaration.cls(value))
    assert data == cbor.encode(values.to_builtins(payload))
    assert repr(copy) == repr(declaration.decode(data))


def test_a_typed_payload_is_copied_and_shared_only_if_nothing_in_it_can_change():
    assert encode(list[Cell], cells := [Cell(1)])[1].x[0] is not cells[0]
    assert declare(of=tuple[Point, ...]).shape.immutable
    assert not declare(of=tuple[Cell, ...]).shape.immutable


def test_a_value_of_a_recursive_type_is_refused_if_receivers_would_find_it_too_deep():
    chain = None
    for _ in range(70):
        chain = Chain(chain)
    with pytest.raises(InvalidPayload, match="nested over"):
        encode(Chain, chain)


def test_a_malformed_payload_does_not_spoil_those_that_are_read_with_it():
    class Count(Event, kind="t:count"):
        number: int

    def read(*payloads):
        head = ("event", "t:count", 1, "id", "a", None, None, 1, 1, None, None)
        messages = declaration_of(Count).read_all([wire.Envelope(*head, p) for p in payloads])
        return [message and message.payload for message in messages]

    one, two, text = (cbor.encode({"number": number}) for number in (1, 2, "3"))
    assert read(one, two) == [Count(1), Count(2)]
    assert read(one, text, two) == [Count(1), None, Count(2)]
    assert read(one + two, b"", two) == [None, None, Count(2)]


@pytest.mark.parametrize("wanted", [Literal[1], enum.IntEnum("Level", "LOW")])
def test_wrong_choice_that_is_too_long_to_print_is_an_invalid_payload(wanted):
    with pytest.raises(InvalidPayload):
        values.convert(10**5000, wanted)


def test_an_ordered_dict_of_lists_is_sent_in_its_current_order():
    recent = OrderedDict(a=[1], b=[2])
    recent.move_to_end("a")
    data, copy = encode(dict[str, list[int]], recent)
    assert list(cbor.decode(data)["x"]) == list(copy.x) == ["b", "a"]
