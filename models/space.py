"""What kind of thing an object is, so that signals and systems can be matched to it."""

from dataclasses import dataclass, field
from typing import Annotated

import pymc as pm
from pydantic import BeforeValidator, Field

from idealobs.models._core.parameters import pair

QUANTITY = "quantity"
FIELD = ("field_row", "field_column")
QUANTITIES, BLOBS, PIXELS = (
    "a few named quantities",
    "an image of Gaussian blobs",
    "an image of pixels",
)
BLOB_VARIABLES = ("row", "column", "width", "magnitude")
MAX_SIDE = 512

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Size = Annotated[tuple[Side, Side], BeforeValidator(pair)]


@dataclass(frozen=True)
class Space:
    """A vector of `variables`; or, with a `field_of_view` in pixels, a list of `blobs`, or else an
    image, which has no variables.

    A blob is magnitude · exp(−|r − (row, column)|² / (2 width²)). Pixel m is centred at m + 0.5.
    """

    variables: tuple[str, ...]
    field_of_view: tuple[int, int] | None = None
    blobs: int = field(default=0, compare=False)

    @property
    def kind(self) -> str:
        return QUANTITIES if not self.field_of_view else BLOBS if self.variables else PIXELS

    @property
    def ndim(self) -> int:
        return 2 if self.field_of_view else 1

    def __str__(self) -> str:
        if self.field_of_view:
            return "{}, {} × {}".format(self.kind, *self.field_of_view)
        return f"({', '.join(self.variables)})"

    def dims(self, name: str, leading: tuple[str, ...]) -> tuple[str, ...]:
        """Label the dimensions of the object `name` in the current model, after `leading`."""
        model = pm.modelcontext(None)
        if self.field_of_view:
            model.add_coords(dict(zip(FIELD, map(range, self.field_of_view), strict=True)))
        if self.kind == PIXELS:
            return (*leading, *FIELD)
        shared = tuple(model.coords.get(QUANTITY, self.variables)) == self.variables
        model.add_coord(quantity := QUANTITY if shared else f"{name}_{QUANTITY}", self.variables)
        if not self.field_of_view:
            return (*leading, quantity)
        model.add_coord(f"{name}_blob", range(self.blobs))
        return (*leading, f"{name}_blob", quantity)
