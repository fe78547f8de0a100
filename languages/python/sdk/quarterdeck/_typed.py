"""Reads JSON values into dataclasses."""

import dataclasses
import types
import typing
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def load(kind: type[T], value: object, *, strict: bool = False) -> T:
    """With `strict`, an unknown key is an error."""
    return typing.cast(T, _load(kind, value, "", strict))


@cache
def fields(kind: type) -> dict[str, tuple[str, Any]]:
    """Each field's name and type, by its key in camel case."""
    hints = typing.get_type_hints(kind)
    return {_camel(it.name): (it.name, hints[it.name]) for it in dataclasses.fields(kind)}


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def _load(kind: Any, value: Any, path: str, strict: bool) -> Any:
    base, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if base is Any or (base is float and type(value) is int):
        return value
    if base in (typing.Union, types.UnionType):
        *others, last = sorted(arguments, key=lambda it: it is not type(None))
        for option in others:
            try:
                return _load(option, value, path, strict)
            except ValueError:
                continue
        return _load(last, value, path, strict)
    if base is typing.Literal:
        if value not in arguments:
            raise ValueError(f"{path[1:]}: expected one of {list(arguments)}")
        return value
    is_record = dataclasses.is_dataclass(base)
    if type(value) is not (dict if is_record else base):
        raise ValueError(f"{path[1:]}: expected {base.__name__}, not {type(value).__name__}")
    if is_record:
        return _record(base, value, path, strict)
    if base is list and arguments:
        return [_load(arguments[0], it, f"{path}[{at}]", strict) for at, it in enumerate(value)]
    if base is dict and arguments:
        return {key: _load(arguments[1], it, f"{path}.{key}", strict) for key, it in value.items()}
    return value


def _record(kind: Any, value: dict[str, Any], path: str, strict: bool) -> Any:
    known, given = fields(kind), {}
    for key, item in value.items():
        if key in known and (strict or item is not None):
            name, field_kind = known[key]
            given[name] = _load(field_kind, item, f"{path}.{key}", strict)
        elif strict:
            raise ValueError(f"unknown key `{f'{path}.{key}'[1:]}`; expected {', '.join(known)}")
    return kind(**given)
