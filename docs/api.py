"""Writes api.md from the signatures and docstrings of the public names: `python -m docs.api`."""

import enum
import functools
import importlib
import inspect
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODULES = ("primdesc", "primdesc.functional", "primdesc.torch", "primdesc.layouts", "primdesc.bench")


def page() -> str:
    """Return the whole reference as Markdown."""
    parts = ["# API reference", "`python -m docs.api` builds this page from the docstrings."]
    parts.append(", ".join(f"[`{name}`](#{name.replace('.', '')})" for name in MODULES))
    for name in MODULES:
        module = importlib.import_module(name)
        parts += [f"## {name}", _doc(module).split("\n\n")[0]]
        for export in module.__all__:
            if not inspect.ismodule(value := getattr(module, export)):
                parts += _entry(export, value)
    return "\n\n".join(filter(None, parts)) + "\n"


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"### {name}"
    if not callable(value):
        return
    is_enum = inspect.isclass(value) and issubclass(value, enum.Enum)
    function = value.__init__ if inspect.isclass(value) and inspect.isfunction(value.__init__) else value
    inherits_arguments = getattr(function, "__module__", "").startswith("torch")
    if not (is_enum or inherits_arguments or (inspect.isclass(value) and issubclass(value, Exception))):
        yield f"    {name}({_parameters(function)})"
    yield _doc(value)
    if is_enum:
        yield ", ".join(f"`{member.value}`" for member in value)
    elif inspect.isclass(value):
        yield "\n".join(_members(value))


def _members(kind: type) -> Iterator[str]:
    """List the methods and properties that a class defines itself."""
    for name, member in vars(kind).items():
        function = getattr(member, "__func__", member)
        is_property = isinstance(member, property | functools.cached_property)
        if name[0] != "_" and (is_property or inspect.isfunction(function)) and function.__doc__:
            call = "" if is_property else f"({_parameters(function)})"
            yield f"- `{name}{call}`: {' '.join(_doc(function).split())}"


def _parameters(function: Any) -> str:
    """Write a parameter list with no annotations, and with the keys of an unpacked `TypedDict` spelled out."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        if typing.get_origin(each.annotation) is typing.Unpack:
            keys = typing.get_args(each.annotation)[0].__annotations__
            parameters += [inspect.Parameter(key, each.KEYWORD_ONLY, default=...) for key in keys]
        elif (each.name not in ("self", "cls") and each.kind is not each.VAR_KEYWORD) or each.name == "args":
            parameters.append(each.replace(annotation=each.empty))
    return str(inspect.Signature(parameters))[1:-1].replace("Ellipsis", "...")


def _doc(value: object) -> str:
    return inspect.cleandoc(value.__doc__ or "")


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
