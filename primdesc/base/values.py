"""Checks for the plain values that users pass, and the base of the frozen pydantic models."""

import functools
import itertools
import math
import numbers
import operator
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from primdesc.base.disk import decoded
from primdesc.base.dtypes import from_numpy
from primdesc.base.errors import Error, InvalidArgumentError

MAX_INT = 2**63 - 1
MAX_ARRAY_NDIMS = 64  # NumPy's limit

T = TypeVar("T")
E = TypeVar("E", bound=str)


class _Short(reprlib.Repr):
    def repr_int(self, number: int, level: int) -> str:
        return str(number) if number.bit_length() < 256 else f"a number of {number.bit_length()} bits"


_SHORT = _Short()
_SHORT.maxstring = _SHORT.maxother = 120
_SHORT.maxtuple = _SHORT.maxlist = 16


def show(value: object) -> str:
    """Return `repr(value)`, cut to a length that suits a message."""
    return _SHORT.repr(value)


def joined(numbers: Iterable[object], between: str = ",") -> str:
    """Write numbers in a row, as in `1,2` or `3x3`."""
    return between.join(map(str, numbers))


def as_int(value: Any, name: str, low: int = -MAX_INT, high: int = MAX_INT) -> int:
    """Return a Python or NumPy integer within bounds. Bools, floats and strings are refused."""
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, (int, np.integer))):
        raise InvalidArgumentError(f"{name} is {show(value)}; expected an integer")
    number = operator.index(value)
    if not low <= number <= high:
        bound = f"at least {low}" if number < low else f"at most {high}"
        raise InvalidArgumentError(f"{name} is {show(number)}; expected {bound}")
    return number


def is_sequence(value: object) -> bool:
    """Tell whether `value` is an ordered collection, and not text."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return _is_sequence_type(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=64)  # an abstract class is slow to ask
def _is_sequence_type(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, str | bytes)


def check_length(values: Any, name: str, longest: int) -> None:
    """Refuse a long sequence before it is gone through. It may be a `range`, too long even for `len`."""
    if any(True for _ in itertools.islice(values, longest, longest + 1)):
        raise InvalidArgumentError(f"{name} is {show(values)}; expected at most {longest} entries")


def as_ints(
    values: Any, name: str, low: int = -MAX_INT, high: int = MAX_INT, longest: int = MAX_ARRAY_NDIMS
) -> tuple[int, ...]:
    """Return a sequence of integers within bounds."""
    if not is_sequence(values):
        raise InvalidArgumentError(f"{name} is {show(values)}; expected a sequence of integers")
    check_length(values, name, longest)
    return tuple(as_int(value, f"{name}[{i}]", low, high) for i, value in enumerate(values))


def as_float(value: Any, name: str) -> float:
    """Return a real number that is not NaN."""
    if isinstance(value, np.generic) and from_numpy(value.dtype):  # ml_dtypes' scalars are no `numbers.Real`
        value = value.item()
    try:
        number = float(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan
    except OverflowError:
        number = math.nan
    if math.isnan(number):
        raise InvalidArgumentError(f"{name} is {show(value)}; expected a number")
    return number


def as_bool(value: object, name: str) -> bool:
    """Return True or False, and refuse what merely converts to them."""
    if not isinstance(value, bool | np.bool_):
        raise InvalidArgumentError(f"{name} is {show(value)}; expected True or False")
    return bool(value)


def as_choice(value: object, name: str, choices: Sequence[E], prefix: str = "") -> E:
    """Return the one of `choices` that `value` names, with or without `prefix`."""
    if isinstance(value, str):
        for choice in choices:
            if choice in (value, prefix + value):
                return choice
    raise InvalidArgumentError(f"{name} is {show(value)}; expected one of {', '.join(choices)}")


def as_instance(value: object, name: str, kind: type[T]) -> T:
    """Return `value`, which must be a `kind`."""
    if not isinstance(value, kind):
        raise InvalidArgumentError(f"{name} is {show(value)}; expected an instance of {kind.__name__}")
    return value


class Vocabulary(set[str]):
    """The names that descriptor classes have declared, which tell a typo from a name that another primitive has."""

    def check(self, name: object, what: str) -> str:
        """Return a known name as a plain `str`, and refuse any other as `what`. `<i>` stands for any number."""
        text = str.__str__(name) if isinstance(name, str) else ""
        if self.isdisjoint((text, "_".join("<i>" if word.isdecimal() else word for word in text.split("_")))):
            raise InvalidArgumentError(f"{what} is {show(name)}; expected one of {', '.join(sorted(self))}")
        return text


class Immutable:
    """A base class that refuses assignment with a primdesc error."""

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise InvalidArgumentError(f"cannot set {name} to {show(value)}: a {type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise InvalidArgumentError(f"cannot delete {name}: a {type(self).__name__} is immutable")


class FrozenModel(Immutable, BaseModel):
    """A frozen pydantic model whose every failure is a primdesc error."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, /, **fields: Any) -> None:
        _translating(type(self), super().__init__, **fields)

    @classmethod
    def model_validate(cls, obj: Any, **options: Any) -> Self:
        """Read what `model_dump` gave."""
        return _translating(cls, super().model_validate, obj, **options)

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        """Read what `model_dump_json` gave, however an editor has saved it since."""
        if isinstance(json_data, bytes | bytearray):
            json_data = decoded(bytes(json_data), f"the JSON of {cls.__name__}")
        elif isinstance(json_data, str):
            json_data = json_data.removeprefix("\ufeff")
        return _translating(cls, super().model_validate_json, json_data, **options)

    @classmethod
    def model_validate_strings(cls, obj: Any, **options: Any) -> Self:
        """Read fields that are given as text."""
        return _translating(cls, super().model_validate_strings, obj, **options)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with some fields changed. Unlike pydantic's own, it is validated."""
        return self.model_validate({**self.model_dump(), **update}) if update else self


def _translating(model: type, validate: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    try:
        return validate(*args, **kwargs)
    except ValidationError as failure:
        first = failure.errors()[0]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, Error):  # one of ours, which pydantic wrapped because it is a ValueError
            raise cause from None
        where = joined((model.__name__, *first["loc"]), ".")
        raise InvalidArgumentError(f"{where} is {show(first['input'])}: {first['msg']}") from None
    except TypeError as failure:  # pydantic passes stored fields to __init__, whose signature may not take them
        raise InvalidArgumentError(f"invalid {model.__name__}: {failure}") from None


def refuse_unknown(owner: str, unknown: Mapping[str, object]) -> None:
    """Refuse the keyword arguments that a constructor did not take."""
    for name, value in unknown.items():
        raise InvalidArgumentError(f"{owner} has no argument {show(name)} (given as {show(value)})")
