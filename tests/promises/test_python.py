"""Every name that a program can reach from `tensorloupe.__all__`, with how it is called."""

import dataclasses
import inspect
import sys
import typing
from functools import cached_property

import tensorloupe
from tests.promises.pinning import assert_promised

CONSTRUCTED = {"Block", "Inspector", "InspectorConfig", "Tensor", "Tolerance"}
OPERATORS = {
    f"__{name}__"
    for name in ("array", "bool", "contains", "dlpack", "enter", "exit", "getitem", "iter", "len")
}


def call(name, function):
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def own_classes(annotation, owner):
    if isinstance(annotation, str):
        annotation = eval(annotation, vars(sys.modules[owner.__module__]))
    if isinstance(annotation, type) and annotation.__module__.startswith("tensorloupe."):
        yield annotation
    for argument in typing.get_args(annotation) * (typing.get_origin(annotation) != typing.Literal):
        yield from own_classes(argument, owner)


def returned(function):
    return own_classes(inspect.signature(function).return_annotation, function)


def members(cls):
    """The lines of each member, and the classes that it gives."""
    for base in cls.__mro__:
        if not base.__module__.startswith("tensorloupe."):
            if base.__name__ in ("Exception", "Mapping", "tuple"):
                yield [f"{cls.__name__} extends {base.__name__}"], ()
            continue
        fields = inspect.get_annotations(base) if is_record(base) else {}
        for name in {*vars(base), *fields}:
            if name.startswith("_") and name not in OPERATORS:
                continue
            full, member = f"{cls.__name__}.{name}", vars(base).get(name)
            if name in fields:
                yield [full], own_classes(fields[name], base)
            elif isinstance(member, property | cached_property):
                yield [full], returned(getattr(member, "fget", None) or member.func)
            elif name in OPERATORS:
                yield [full], returned(member)
            elif callable(bound := getattr(cls, name)):
                yield [call(full, bound)], returned(bound)
            else:
                yield [full], ()


def is_record(cls):
    return dataclasses.is_dataclass(cls) or issubclass(cls, tuple)


def offered():
    waiting, seen = [], set()
    for name in tensorloupe.__all__:
        thing = getattr(tensorloupe, name)
        yield call(name, thing) if name in CONSTRUCTED or inspect.isfunction(thing) else name
        waiting += [thing] if isinstance(thing, type) else returned(thing)
    while waiting:
        if (cls := waiting.pop()) not in seen:
            seen.add(cls)
            for lines, given in members(cls):
                yield from lines
                waiting += given


def test_the_python_api_is_what_was_promised():
    assert_promised(list(offered()), "python.txt")


def test_the_package_shows_no_other_name():
    assert dir(tensorloupe) == sorted([*tensorloupe.__all__, "__version__"])
