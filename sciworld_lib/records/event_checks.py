"""Checks an event that was read from the disk against its declaration in events.py.

pydantic could do this, but every job reads a journal and would have to import it.
"""

import typing
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal

from sciworld_lib.records.events import Event


def _name_of(kind: Any) -> str:
    """Returns the name that a class of events has in its field `event`."""
    tag = kind.__annotations__["event"]
    while not isinstance(tag, str):
        (tag,) = typing.get_args(tag)
    return tag


DECLARED = {_name_of(kind): kind for kind in typing.get_args(Event)}
# JSON has only one kind of number.
_PLAIN: dict[Any, tuple[type, ...]] = {
    int: (int, float),
    float: (int, float),
    str: (str,),
    bool: (bool,),
    NoneType: (NoneType,),
    Any: (object,),
}


def is_well_formed(event: dict[str, Any]) -> bool:
    """Tells whether a declared event has its required fields, and the declared type in each that it has."""
    return _test_of(DECLARED[event["event"]])(event)


@cache
def _test_of(kind: Any) -> Callable[[Any], bool]:
    """Turns a type into a test of a JSON value. A type that is none of the cases here is a union."""
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if classes := _classes_of(kind):
        return lambda value: isinstance(value, classes)
    if typing.is_typeddict(kind):
        return _test_of_fields(kind)
    if origin is Literal:
        return lambda value: value in arguments
    tests = [_test_of(argument) for argument in arguments]
    if origin is list:
        return lambda value: isinstance(value, list) and all(map(tests[0], value))
    if origin is dict:
        return lambda value: isinstance(value, dict) and all(map(tests[1], value.values()))
    return lambda value: any(test(value) for test in tests)


def _test_of_fields(kind: Any) -> Callable[[Any], bool]:
    """Makes the test of a TypedDict. It passes over the fields of a later release."""
    fields = typing.get_type_hints(kind)
    required = kind.__required_keys__
    tests = {name: _test_of(field) for name, field in fields.items()}
    # The class settles most fields, and a call for each would slow the reading of a long journal.
    classes = {name: _classes_of(field) for name, field in fields.items()}

    def test(value: Any) -> bool:
        if not isinstance(value, dict) or not required <= value.keys():
            return False
        for name, item in value.items():
            if type(item) not in classes.get(name, ()) and name in tests and not tests[name](item):
                return False
        return True

    return test


def _classes_of(kind: Any) -> tuple[type, ...]:
    """Returns the classes that a plain type allows or a union of them allows, and none for any other."""
    if isinstance(kind, UnionType) and all(members := list(map(_classes_of, kind.__args__))):
        return sum(members, ())
    return _PLAIN.get(kind, ())
