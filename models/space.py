"""What kind of thing an object is, so that signals and systems can be matched to it."""

from dataclasses import dataclass, field

import pymc as pm

QUANTITY = "quantity"
PIXELS = ("field_row", "field_column")
QUANTITIES, BLOBS = "a few named quantities", "an image of Gaussian blobs"
BLOB_VARIABLES = ("row", "column", "width", "magnitude")


@dataclass(frozen=True)
class Space:
    """A vector of `variables`, or, with a `field_of_view` in pixels, a list of `blobs`.

    A blob is magnitude · exp(−|r − (row, column)|² / (2 width²)). Pixel m is centred at m + 0.5.
    """

    variables: tuple[str, ...]
    field_of_view: tuple[int, int] | None = None
    blobs: int = field(default=0, compare=False)

    @property
    def kind(self) -> str:
        return BLOBS if self.field_of_view else QUANTITIES

    @property
    def ndim(self) -> int:
        return 2 if self.field_of_view else 1

    def dims(self, name: str, leading: tuple[str, ...]) -> tuple[str, ...]:
        """Label the dimensions of the object `name` in the current model, after `leading`."""
        model = pm.modelcontext(None)
        shared = tuple(model.coords.get(QUANTITY, self.variables)) == self.variables
        model.add_coord(quantity := QUANTITY if shared else f"{name}_{QUANTITY}", self.variables)
        if not self.field_of_view:
            return (*leading, quantity)
        model.add_coords(dict(zip(PIXELS, map(range, self.field_of_view), strict=True)))
        model.add_coord(f"{name}_blob", range(self.blobs))
        return (*leading, f"{name}_blob", quantity)
