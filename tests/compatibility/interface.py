"""The public interface as data: each name with its parameters, and each command with its flags.

To pin a release: python -m tests.compatibility.interface > tests/samples/interface_VERSION.json
That keeps the names that the manual spells. Then delete those that it spells only for another class.
"""

import argparse
import enum
import importlib
import inspect
import json
import re
import typing
from pathlib import Path

from primdesc import cli

MODULES = ["primdesc", "primdesc.functional", "primdesc.layouts", "primdesc.bench", "primdesc.torch"]
RETURNED = ("Graph", "Report", "LayerReport")  # classes whose instances the manual shows, without naming them


def parameters(function):
    """As in a `def`, without annotations. The keys of an unpacked `TypedDict` are listed too."""
    listed, is_positional = [], True
    for each in inspect.signature(function).parameters.values():
        if each.kind >= each.VAR_POSITIONAL and is_positional:
            listed.append("*args" if each.kind is each.VAR_POSITIONAL else "*")
            is_positional = False
        if each.kind is each.VAR_KEYWORD and typing.get_origin(each.annotation) is typing.Unpack:
            listed += [f"{key}=..." for key in typing.get_args(each.annotation)[0].__annotations__]
        elif each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name != "self":
            listed.append(each.name + ("" if each.default is each.empty else f"={each.default!r}"))
    return [] if listed == ["*"] else listed


def _members(kind):
    """Those that our own classes give it, with None for what is not called."""
    if issubclass(kind, enum.Enum):
        return {f"{member.name} == {member.value!r}": None for member in kind}
    if issubclass(kind, Exception):
        return {f"status == {kind.status!r}": None, **{f"is a {base.__name__}": None for base in kind.__mro__[1:-2]}}
    ours = [base for base in kind.__mro__ if base.__module__.startswith("primdesc")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base)) if name[0] != "_"}
    found = {name: getattr(kind, name, None) for name in sorted(names)}
    return {name: parameters(value) if callable(value) else None for name, value in found.items()}


def _call(value):
    """A layer that inherits its arguments from PyTorch has those of whichever version is installed."""
    if not inspect.isclass(value):
        return parameters(value) if callable(value) else None
    if issubclass(value, enum.Enum | Exception) or getattr(value.__init__, "__module__", "").startswith("torch"):
        return None
    return parameters(value.__init__ if inspect.isfunction(value.__init__) else value)


def of_module(name):
    """Every exported name and its members."""
    module, found = importlib.import_module(name), {}
    for export in module.__all__:
        value = getattr(module, export)
        found[f"{name}.{export}"] = _call(value)
        if inspect.isclass(value):
            found |= {f"{name}.{export}.{member}": listed for member, listed in _members(value).items()}
    return found


def of_commands():
    """A flag is like a keyword, whose name shows whether it takes a value, and which. Its default of None is the
    command's to decide. An argument with no flag is known by its last name, and may become optional."""
    found = {}
    for name, module in cli._COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        module.add_arguments(parser)
        endings = {None: "", "?": "=None"}
        places = (action for action in parser._actions if not action.option_strings)
        listed = [*(each.metavar.split("|")[-1] + endings.get(each.nargs, each.nargs) for each in places), "*"]
        for action in parser._actions:
            values = action.choices or [{0: "", None: "VALUE"}.get(action.nargs, f"VALUE{action.nargs}")]
            default = "" if action.required else "=..." if action.default is None else f"={action.default!r}"
            listed += [f"{flag} {value}".strip() + default for flag in action.option_strings for value in values]
        found[f"$ primdesc {name}"] = listed
    return found


def breaks(pinned, current):
    """What would stop, or change, a program that was written against `pinned`."""
    found = []
    for name, old in pinned.items():
        if name not in current or (old is None) != (current[name] is None):
            found.append(f"{name} is gone")
        elif old is not None and not _serves(current[name], old):
            found.append(f"{name} took ({', '.join(old)}), and takes ({', '.join(current[name])})")
    return found


def _serves(new, old):
    def positional(listed):
        names = [each.partition("=")[0] for each in listed]
        return names[: names.index("*")] if "*" in names else names[: [*names, "*args"].index("*args") + 1]

    def is_kept(each):
        """One that was required may get a default. A `TypedDict` does not show the defaults of its keys."""
        return each in new or each in names or each == "*" or f"{each.partition('=')[0]}=..." in new

    names = {each.partition("=")[0] for each in new}
    return (
        positional(new)[: len(positional(old))] == positional(old)
        and all(map(is_kept, old))
        and all("=" in each or each in old or each[0] == "*" for each in new)
    )


def is_promised(name, code):
    """An export must be named in the manual's code, and a member must be read or called there. Commands always are."""
    if name.startswith("$"):
        return True
    module = max((module for module in MODULES if name.startswith(f"{module}.")), key=len)
    export, _, member = name.removeprefix(f"{module}.").partition(".")
    stem = re.sub(r"[123]d$", "", export).replace("Deconv", "Conv")  # the manual names such families once
    is_named = re.search(rf"\b{stem}([123]d)?\b", code) or (member and export in RETURNED)
    return bool(is_named and (not member or " " in member or re.search(rf"\.{member}\b|\b{member}\(", code)))


def code_of(root):
    """All that the README, the pages and the examples of a checkout set as code. The API reference lists everything."""
    pages = [root / "README.md", *(page for page in root.glob("docs/*.md") if page.name != "api.md")]
    quoted = re.findall(r"```.*?```|`[^`]+`", "".join(page.read_text() for page in pages), re.S)
    return " ".join([*quoted, *(example.read_text() for example in root.glob("examples/*.py"))])


if __name__ == "__main__":
    code = code_of(Path(__file__).parents[2])
    everything = {name: listed for part in (*map(of_module, MODULES), of_commands()) for name, listed in part.items()}
    lines = [
        f"{json.dumps(name)}: {json.dumps(value)}" for name, value in everything.items() if is_promised(name, code)
    ]
    print("{\n" + ",\n".join(lines) + "\n}")
