"""What kind of array an object or a measurement is, so that parts can be matched to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pymc as pm
from pydantic import BeforeValidator, Field
from pytensor.compile.ops import ViewOp
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape

from idealobs.models._core.parameters import pair

QUANTITY, BLOB = "quantity", "blob"
FIELD = ("field_row", "field_column")
QUANTITIES, BLOBS, PIXELS, MAPS = (
    "a few named quantities",
    "an image of Gaussian blobs",
    "an image of pixels",
    "a stack of material maps",
)
KINDS = {(QUANTITY,): QUANTITIES, (BLOB, QUANTITY): BLOBS, FIELD: PIXELS, (*FIELD, QUANTITY): MAPS}
BLOB_VARIABLES = ("row", "column", "width", "magnitude")
MAX_SIDE = 512

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Size = Annotated[tuple[Side, Side], BeforeValidator(pair)]


class Axis(NamedTuple):
    """One dimension of a `Space`.

    Parameters
    ----------
    name
        What it runs over, such as `view` or `energy`.
    labels
        A name or a coordinate for each entry.
    unit
        The unit of the coordinates, if they have one.
    """

    name: str
    labels: Sequence[Any]
    unit: str = ""


PARTS = Axis("part", ("real", "imaginary"))


def as_pairs(values: np.ndarray) -> np.ndarray:
    return np.stack([values.real, values.imag], -1)


def as_complex(pairs: np.ndarray) -> np.ndarray:
    return pairs[..., 0] + 1j * pairs[..., 1]


@dataclass(frozen=True, eq=False)
class Space:
    """The named axes of one object or of its measurements.

    Complex numbers are real pairs along a last axis, `part`. A blob is
    magnitude · exp(−|r − (row, column)|² / (2 width²)), and pixel m is centred at m + 0.5.

    Parameters
    ----------
    axes
        The array's dimensions, in order.
    field
        For a list of blobs, the rows and columns of the field that they lie in.
    """

    axes: tuple[Axis, ...]
    field: tuple[int, int] | None = None

    @classmethod
    def quantities(cls, variables: Sequence[str]) -> Self:
        return cls((Axis(QUANTITY, tuple(variables)),))

    @classmethod
    def pixels(cls, size: Sequence[int]) -> Self:
        return cls(tuple(map(Axis, FIELD, map(range, size))))

    @classmethod
    def maps(cls, materials: Sequence[str], size: Sequence[int], pixel_mm: float) -> Self:
        """Its rows and columns are labelled by their centres, in mm from the corner."""
        centres = (tuple(((np.arange(side) + 0.5) * pixel_mm).tolist()) for side in size)
        return cls((*map(Axis, FIELD, centres, ("mm", "mm")), Axis(QUANTITY, tuple(materials))))

    @property
    def pixel_mm(self) -> float | None:
        first = self.axes[0].labels[0] if self.kind == MAPS else None
        return 2 * first if isinstance(first, float) else None

    @classmethod
    def blobs(cls, size: tuple[int, int], count: int = 0) -> Self:
        return cls((Axis(BLOB, range(count)), Axis(QUANTITY, BLOB_VARIABLES)), size)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def kind(self) -> str:
        return KINDS.get(self.names, f"an array over {', '.join(self.names)}")

    @property
    def is_complex(self) -> bool:
        return self.axes[-1] == PARTS

    @property
    def variables(self) -> tuple[str, ...]:
        return next((tuple(axis.labels) for axis in self.axes if axis.name == QUANTITY), ())

    @property
    def field_of_view(self) -> tuple[int, int] | None:
        """The rows and columns of an image of any kind."""
        sides = [len(axis.labels) for axis in self.axes if axis.name in FIELD]
        return self.field or ((sides[0], sides[1]) if sides else None)

    def ending_in(self, *axes: Axis) -> Self:
        """With these axes in the place of the last."""
        return replace(self, axes=(*self.axes[:-1], *axes))

    def _key(self) -> tuple[Any, ...]:
        """Lists of blobs match whatever their lengths. A model's labels have no unit."""
        return self.field, *((a.name, tuple(a.labels)) for a in self.axes if a.name != BLOB)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __str__(self) -> str:
        if self.kind == QUANTITIES:
            return f"({', '.join(self.variables)})"
        return f"{self.kind}, {' × '.join(map(str, self.field or self.shape))}"

    def dims(self, name: str, leading: tuple[str, ...]) -> tuple[str, ...]:
        """Label the dimensions of the object `name` in the current model, after `leading`.

        Objects share an axis unless their labels differ; then the later one's starts with its name.
        """
        model, dims = pm.modelcontext(None), []
        for axis, labels, _ in (*Space.pixels(self.field or ()).axes, *self.axes):
            shared = axis != BLOB and tuple(model.coords.get(axis, labels)) == tuple(labels)
            dims.append(axis if shared else f"{name}_{axis}")
            model.add_coord(dims[-1], labels)
        return (*leading, *dims[-self.ndim :])


def space_of(x: TensorVariable, ndim: int) -> Space | None:
    """The space of the last `ndim` axes of x, if x is an object of the current model, one of a
    stack of them, or is computed from some entry by entry."""
    model, found, waiting, seen = pm.modelcontext(None), set(), [x], {x}
    while waiting:
        if space := _labelled(model, variable := waiting.pop(), ndim):
            found.add(space)
        elif variable.owner and _keeps_last_axes(variable.owner, ndim):
            inputs = variable.owner.inputs[: None if isinstance(variable.owner.op, Elemwise) else 1]
            waiting += (new := {v for v in inputs if v.ndim >= ndim} - seen)
            seen |= new
    if len(found) > 1:
        raise ValueError(f"x mixes objects that differ: {' and '.join(sorted(map(str, found)))}")
    return found.pop() if found else None


def _keeps_last_axes(node: Any, ndim: int) -> bool:
    if isinstance(op := node.op, DimShuffle):
        return op.is_left_expand_dims
    if hasattr(op, "idx_list"):
        return len(op.idx_list) <= node.inputs[0].ndim - ndim
    return isinstance(op, Elemwise | ViewOp | SpecifyShape)


def _labelled(model: pm.Model, variable: TensorVariable, ndim: int) -> Space | None:
    if model.root.named_vars.get(variable.name) is not variable:
        return None
    dims = tuple(model.root.named_vars_to_dims.get(variable.name) or ())
    for names in sorted(KINDS, key=len, reverse=True):
        own = dims[-len(names) :]
        if len(own) == len(names) and all(map(_stands_for, own, names)):
            if (labels := [model.coords[dim] for dim in own]).count(None):
                return None
            if len(names) != ndim:
                raise ValueError(
                    f"{variable.name!r} is {KINDS[names]}; dims must name each axis before those"
                )
            if KINDS[names] != BLOBS:
                return Space(tuple(map(Axis, names, labels)))
            prefix = own[0].removesuffix(BLOB)
            rows, columns = (len(model.coords.get(prefix + a) or model.coords[a]) for a in FIELD)
            return Space.blobs((rows, columns), len(labels[0]))
    return None


def _stands_for(dim: Any, axis: str) -> bool:
    return dim == axis or str(dim).endswith(f"_{axis}")
