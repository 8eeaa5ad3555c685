"""A user's Python function, as a parameter of a model."""

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from idealobs.models.entry import path_from, read_named_file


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

    def __call__(self, *arguments: Any, **parameters: Any) -> Any:
        try:
            return self.function(*arguments, **parameters)
        except Exception as error:
            raise ValueError(f"{self.name} raised {failure(error, self.file)}") from error

    @property
    def source(self) -> bytes:
        return self.helpers + (self.file.read_bytes() if self.file else self.name.encode())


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
