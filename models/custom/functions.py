"""A user's Python function, as a parameter of a model."""

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from idealobs.models._core.parameters import path_from, read_named_file
from idealobs.models._core.parts import described, has_own_code


def failure(error: Exception, file: Path | None) -> str:
    """An exception of the user's code, with its last line in their file."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename) == file]
    where = f" at line {frames[-1].lineno} of {Path(frames[-1].filename).name}" if frames else ""
    return f"{type(error).__name__}{where}: {str(error).strip().partition(chr(10) * 2)[0]}"


@dataclass(frozen=True)
class Code:
    """`name` is `module:function`, and `file` the source, if the function has one."""

    function: Callable[..., Any]
    name: str
    file: Path | None
    helpers: bytes = b""  # the source of the user's modules that it imported

    def __eq__(self, other: object) -> bool:
        """Two lambdas have one name, so it is the functions that are compared."""
        return isinstance(other, Code) and _same(self.function, other.function)

    def __hash__(self) -> int:
        return hash(getattr(self.function, "__code__", None))

    def __call__(self, *arguments: Any, **parameters: Any) -> Any:
        try:
            return self.function(*arguments, **parameters)
        except Exception as error:
            raise ValueError(f"{self.name} raised {failure(error, self.file)}") from error

    @property
    def source(self) -> bytes:
        return self.helpers + (self.file.read_bytes() if self.file else self.name.encode())


def _same(one: Any, other: Any, depth: int = 8) -> bool:
    """The same object, equal data, or functions of one code whose surroundings are the same."""
    if one is other:
        return True
    if not (depth and isinstance(one, FunctionType) and isinstance(other, FunctionType)):
        return not has_own_code([one, other]) and described(one) == described(other)
    ours, theirs = map(_surroundings, (one, other))
    return (
        one.__code__ == other.__code__
        and ours.keys() == theirs.keys()
        and all(_same(value, theirs[name], depth - 1) for name, value in ours.items())
    )


def _surroundings(function: FunctionType) -> dict[str, Any]:
    names: set[str] = set()
    codes = [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes += filter(inspect.iscode, code.co_consts)
    found = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    defaults = {"": (function.__defaults__, function.__kwdefaults__)}
    return found | dict(inspect.getclosurevars(function).nonlocals) | defaults


def _code(value: Any, info: ValidationInfo) -> Code:
    if isinstance(value, Code):
        return value
    if isinstance(value, str):
        return read_named_file("code", info, value)
    if not callable(value):
        raise ValueError('must be a function, or in a study file "module:function"')
    module, name = inspect.getmodule(value), getattr(value, "__qualname__", type(value).__name__)
    file = Path(getattr(module, "__file__", None) or "")
    return Code(
        value, f"{getattr(module, '__name__', '')}:{name}", file if file.is_file() else None
    )


def _stated(code: Code, info: SerializationInfo) -> str:
    """With a folder as the context, a file that is not installed is named by its path from
    there."""
    if not (info.context and code.file) or "site-packages" in code.file.parts:
        return code.name
    return f"{path_from(info.context, code.file)}:{code.name.rpartition(':')[2]}"


Function = Annotated[Code, PlainValidator(_code), PlainSerializer(_stated)]
