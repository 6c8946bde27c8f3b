"""Inspects declared types: which fast paths a payload's encoding can take, and enum values."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import inspect, structs

from nara.core.errors import InvalidService
from nara.core.messages.annotations import prepare

_BARE = (bool, int, float, str, bytes)
_SCALARS = (
    inspect.NoneType,
    inspect.BoolType,
    inspect.IntType,
    inspect.FloatType,
    inspect.StrType,
    inspect.BytesType,
    inspect.LiteralType,
    inspect.UnionType,
    inspect.Metadata,
)
_IMMUTABLE = (
    *_SCALARS,
    inspect.EnumType,
    inspect.TupleType,
    inspect.VarTupleType,
    inspect.FrozenSetType,
)
# A dict is not exact, because msgspec ignores `move_to_end` in an OrderedDict.
_EXACT = (
    *_SCALARS,
    inspect.EnumType,
    inspect.TupleType,
    inspect.VarTupleType,
    inspect.ListType,
    inspect.StructType,
)
_MOST_EXACT_DEPTH = 8
# A set is accepted wherever a list or a tuple is declared, so those may hold one too.
_SETS = (
    inspect.CollectionType,
    inspect.TupleType,
    inspect.NamedTupleType,
    inspect.AnyType,
    inspect.CustomType,
)


@dataclass(frozen=True, slots=True)
class Shape:
    """Facts about a payload class that follow from the types of its fields."""

    exact: bool
    """Its types say what each part is and how deep it nests, so a check need not decode CBOR."""
    bare: list[type] | None
    """The type of each field, if it is sent as a map of scalars that need no other check."""
    immutable: bool
    """No part of it is mutable, so handlers may share one copy."""
    may_hold_sets: bool


def shape_of(cls: type) -> Shape:
    prepare(cls)
    try:
        info = inspect.type_info(cls)
    except (TypeError, NameError) as error:
        raise InvalidService(f"{cls.__name__}: {error}") from None
    parts = list(nested_types(info))
    flat = _is_sent_as_declared(info) and all(isinstance(part, _SCALARS) for part in parts)
    types = [field.type for field in structs.fields(cls)]
    is_bare = flat and not hasattr(cls, "__post_init__") and all(t in _BARE for t in types)
    return Shape(
        exact=all(isinstance(part, _EXACT) for part in parts) and _is_shallow(info),
        bare=types if is_bare else None,
        immutable=all(map(_is_immutable, parts)),
        may_hold_sets=any(isinstance(part, _SETS) for part in parts),
    )


def _is_immutable(info: inspect.Type) -> bool:
    if isinstance(info, inspect.StructType):
        config = info.cls.__struct_config__
        return config.frozen and not config.dict
    return isinstance(info, _IMMUTABLE)


def _is_shallow(info: inspect.Type) -> bool:
    """Whether values stay far from the limit on depth. Those of a recursive type may not."""
    level = [info]
    for _ in range(_MOST_EXACT_DEPTH):
        level = list({id(part): part for each in level for part in _parts_of(each)}.values())
    return not level


def _is_sent_as_declared(info: inspect.Type) -> bool:
    return (
        isinstance(info, inspect.StructType)
        and not (info.array_like or info.tag_field or info.cls.__struct_config__.omit_defaults)
        and all(field.name == field.encode_name for field in info.fields)
    )


def enum_values(info: inspect.Type) -> list[object]:
    """Return the values that an Enum or a Literal allows. Any other type has none."""
    if isinstance(info, inspect.EnumType):
        return [member.value for member in info.cls]
    return list(info.values) if isinstance(info, inspect.LiteralType) else []


def nested_types(info: inspect.Type, seen: set[int] | None = None) -> Iterator[inspect.Type]:
    """Yield every type that is used inside `info`."""
    seen = seen or {id(info)}
    for part in _parts_of(info):
        yield part
        if id(part) not in seen:
            seen.add(id(part))
            yield from nested_types(part, seen)


def _parts_of(info: inspect.Type) -> list[inspect.Type]:
    inner = [field.type for field in getattr(info, "fields", ())]
    inner += [*getattr(info, "types", ()), *getattr(info, "item_types", ())]
    names = ("type", "item_type", "key_type", "value_type")
    return inner + [getattr(info, name) for name in names if hasattr(info, name)]
