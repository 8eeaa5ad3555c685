"""What every zoo entry shares: validated, immutable parameters that a study file can state."""

import hashlib
import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    NonNegativeFloat,
    PlainSerializer,
    PositiveFloat,
    ValidationInfo,
    model_validator,
)

from idealobs.models._core.parts import described, is_ours, own_parts, priors_in, substituted
from idealobs.models._core.priors import Prior, may_vary

_KEPT_BY_A_FIT = "variables", "source", "refit_count", "refitted"


def unknown(kind: str, name: object, known: Collection[str]) -> ValueError:
    """The error for a name that is not known, with the near one if there is one."""
    near = get_close_matches(str(name).casefold(), known, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}"
    return ValueError(f"unknown {kind} {name!r}; {hint}")


def checksum(array: np.ndarray) -> str:
    return f"sha256:{hashlib.sha256(array.tobytes()).hexdigest()}"


def source_digest(code: Any) -> str:
    """Of the file that defines it, or, in a notebook, of its name."""
    module = inspect.getmodule(code)
    path = Path(getattr(module, "__file__", None) or "")
    text = path.read_bytes() if path.is_file() else getattr(code, "__qualname__", "").encode()
    return hashlib.sha256(text).hexdigest()


def declared_by[Record: type](method: str) -> Callable[[Record], Record]:
    """Makes a class a kind of structure, which a model declares by a method of that name."""

    def marked(record: Record) -> Record:
        record.declared_by = method  # type: ignore[attr-defined]
        return record

    return marked


class Entry(BaseModel):
    """Parameters, checked on construction. The field names are the study file's keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    also_accepts: ClassVar[tuple[str, ...]] = ()
    fixed: ClassVar[tuple[str, ...]] = ()  # real numbers that take no prior, such as a grid's

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key, value in values.items() if isinstance(values, dict) else ():
            if key not in (*keys, *cls.model_fields, *cls.also_accepts):
                raise unknown("key", key, [*keys, *cls.also_accepts])
            if isinstance(value, bool):
                raise ValueError(f"{key} cannot be true or false")
        return values

    def changed(self, **values: Any) -> Self:
        """A checked copy with some parameters replaced."""
        state = self._own_state()
        if state and described(state) != described(self._with()._own_state()):
            raise ValueError(
                f"a copy of this {type(self).__name__} would lose {', '.join(state)}; make a "
                "setting a field, and a remembered value a cached_property"
            )
        return self._with(**values)

    def _with(self, **values: Any) -> Self:
        kind, kept, by_name = type(self), {}, self.model_config.get("validate_by_name")
        for name in self.model_fields_set - values.keys():
            if (key := kind.model_fields[name].alias or name) not in values:
                kept[name if by_name else key] = getattr(self, name)
        return kind(**kept | values)

    def _own_state(self) -> dict[str, Any]:
        """What an instance of a user's class holds beside its fields."""
        if is_ours(kind := type(self)):
            return {}
        base = next(base for base in kind.__mro__ if is_ours(base))
        known = {*kind.model_fields, *self._remembered(), *base.__private_attributes__}  # type: ignore[attr-defined]
        held = vars(self) | (self.__pydantic_private__ or {})
        return {name: held[name] for name in sorted(held.keys() - known)}

    def _remembered(self) -> set[str]:
        found = ((name, inspect.getattr_static(type(self), name, None)) for name in vars(self))
        return {name for name, attribute in found if isinstance(attribute, cached_property)}

    @property
    def uncertain(self) -> bool:
        """Whether any parameter, at any depth, is a PyMC variable."""
        return bool(self._priors)

    @cached_property
    def _priors(self) -> list[Prior]:
        return priors_in(self)

    def in_graph(self, name: str) -> Self:
        """A copy whose uncertain parameters are tensors of the current PyMC model. `name` leads
        the names of the variables that this adds."""
        if not self.uncertain:
            return self
        from idealobs.models._core.prior_graphs import in_model

        return substituted(self, in_model, name)

    def structure[T](self, kind: type[T]) -> T | None:
        """This model as a record of that kind, such as `Lumps`, if it declares one.

        A record holds plain numbers, so a model with an uncertain parameter has none.
        """
        declare = getattr(self, kind.declared_by, None)  # type: ignore[attr-defined]
        return declare() if callable(declare) and not self.uncertain else None

    def resolved(self) -> Any:
        """The same model stated as plain arrays, with nothing left to fit or look up."""
        return self

    def stand_in(self) -> Any:
        """`resolved`, unless that is another class and would drop a method of the user's own."""
        own = {name for kind in self._own_classes() for name in vars(kind) if name[0] != "_"}
        plain, own = self.resolved(), own - {*dir(BaseModel), *_KEPT_BY_A_FIT}
        lost = type(plain) is not type(self) and "resolved" not in own and own & {*dir(plain)}
        return self if lost else plain

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """With an `update`, nothing that was worked out from the old parameters is kept."""
        copy = super().model_copy(update=update, deep=deep)
        for name in () if update is None else copy._remembered():
            del vars(copy)[name]
        return copy

    @classmethod
    def _own_classes(cls) -> list[type]:
        return [kind for kind in cls.__mro__ if not (is_ours(kind) or kind in BaseModel.__mro__)]

    @property
    def code_digest(self) -> str:
        """Of the source of the user's own code, if any. That is not all that code depends on."""
        return "".join(map(source_digest, self._own_classes()))

    def __getstate__(self) -> dict[str, Any]:
        """Private caches may hold compiled code, so they are made again after pickling."""
        state, private = super().__getstate__(), {k for k in self._remembered() if k[0] == "_"}
        return state | {"__dict__": {k: v for k, v in vars(self).items() if k not in private}}

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is type(self)
            and self.model_dump() == other.model_dump()
            and _own(self) == _own(other)
        )


def _own(entry: Entry) -> list[Any]:
    """What a dump leaves out: a subclass within a field, and which function a name stands for."""
    return [
        (path, type(part), described(part), [v for _, v in part if callable(v)])
        if isinstance(part, Entry)
        else (path, id(part))
        for path, part in own_parts(entry)
    ]


def _finite_array(ndim: int, layout: str) -> BeforeValidator:
    def check(value: Any) -> np.ndarray:
        try:
            array = np.array(value, dtype=float, order="C")
        except (TypeError, ValueError):
            raise ValueError(f"must be {layout}") from None
        if array.ndim != ndim or array.size == 0:
            raise ValueError(f"must be {layout}")
        if not np.isfinite(array).all():
            raise ValueError("contains NaN or infinity")
        array.flags.writeable = False
        return array

    return BeforeValidator(check)


_AS_LIST = PlainSerializer(lambda array: array.tolist())
# Patients' data is stated by its checksum alone.
AS_DIGEST = PlainSerializer(lambda array: f"{array.shape} {checksum(array)}")
Vector = Annotated[np.ndarray, _finite_array(1, "a list of numbers"), _AS_LIST]
Matrix = Annotated[np.ndarray, _finite_array(2, "a list of equally long rows of numbers"), _AS_LIST]
Matrices = Annotated[np.ndarray, _finite_array(3, "a list of matrices of one size"), _AS_LIST]


Real = Annotated[float, may_vary]
Positive = Annotated[PositiveFloat, may_vary]
Nonnegative = Annotated[NonNegativeFloat, may_vary]

listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,))


def pair(value: Any) -> Any:
    """Lets one number stand for the same number along both axes."""
    return value if isinstance(value, list | tuple) else (value, value)


def read_named_file(kind: str, info: ValidationInfo, *names: Any, **options: Any) -> Any:
    """Read a file that a study names. The study loader supplies the readers as context."""
    if not all(isinstance(name, str) for name in names):
        raise ValueError("file must be a name in quotes")
    if not info.context:
        raise ValueError(f"only a study file can name a file; use read_{kind}({names[0]!r})")
    return info.context[kind](*names, **options)


def path_from(folder: Path, file: Path) -> str:
    """How a study file in that folder names the file."""
    return Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()


def from_file(kind: str) -> BeforeValidator:
    """Lets a study file give a file name in place of this field's value."""
    return BeforeValidator(
        lambda value, info: read_named_file(kind, info, value) if isinstance(value, str) else value
    )


def position(name: str, names: Sequence[str], among: str) -> int:
    """Where `name` stands in `names`, whatever its letter case."""
    folded = [candidate.strip().casefold() for candidate in names]
    match folded.count(key := name.strip().casefold()):
        case 1:
            return folded.index(key)
        case 0:
            raise ValueError(f"{name!r} is not among {among} ({', '.join(names) or 'none'})")
        case _:
            raise ValueError(f"{name!r} occurs more than once among {among}")
