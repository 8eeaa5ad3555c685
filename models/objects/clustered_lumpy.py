"""The clustered lumpy background of Bochud, Abbey and Eckstein, which resembles a mammogram."""

from functools import cached_property
from typing import Annotated

import numpy as np
import pymc as pm
from pydantic import Field
from pytensor.tensor import TensorVariable
from scipy.stats import poisson

from idealobs.models._core.ops import RowOp
from idealobs.models._core.parameters import Positive
from idealobs.models._core.priors import may_vary, span
from idealobs.models._core.symbolic import is_tensor
from idealobs.models.objects._blob_renderer import Stamps
from idealobs.models.objects.base import PixelObject
from idealobs.models.space import Size

TAIL = 1e-9  # the chance of more clusters, or more blobs in one, than there are slots
REACH = 5  # cluster SDs outside the field, beyond which a blob is drawn at that distance


class ClusteredLumpy(PixelObject):
    """x(r) = Σ_clusters Σ_blobs exp(−alpha · |r − c|^beta / L(θ)), at each pixel's centre.

    Clusters are uniform over the field, and their blobs normal about them with `cluster_sd`. L(θ)
    is the radius of an ellipse with those `half_axes`, turned by the cluster's uniform angle.

    Parameters
    ----------
    size
        The image's side in pixels, or its [rows, columns].
    mean_clusters
        The mean number of clusters in the field.
    mean_blobs
        The mean number of blobs in a cluster.
    cluster_sd
        The SD of a blob's place about its cluster's centre, in pixels.
    half_axes
        The half axes of the ellipse that shapes a blob, in pixels.
    alpha
        How fast a blob falls off, for r and L in pixels.
    beta
        The power of the distance in that fall, which has no unit. Smaller values give sharper peaks
        and longer tails.
    """

    size: Size = (128, 128)
    mean_clusters: Annotated[float, Field(gt=0, le=3000), may_vary] = 150
    mean_blobs: Annotated[float, Field(gt=0, le=100), may_vary] = 20
    cluster_sd: Annotated[float, Field(gt=0, le=40), may_vary] = 12
    half_axes: tuple[Positive, Positive] = (5, 2)
    alpha: Positive = 2.1
    beta: Annotated[float, Field(gt=0, le=2), may_vary] = 0.5

    def blob(self, row: np.ndarray, column: np.ndarray, angle: float) -> np.ndarray:
        along = column * np.cos(angle) + row * np.sin(angle)
        across = row * np.cos(angle) - column * np.sin(angle)
        radius = np.hypot(along, across) + 1e-300
        scaled = np.hypot(along / self.half_axes[0], across / self.half_axes[1])
        return np.exp(-self.alpha * radius**self.beta * scaled / radius)

    @cached_property
    def _stamps(self) -> Stamps:
        return Stamps(self.blob, self.size, int(REACH * span(self.cluster_sd)[1]) + 1)

    def _render_each(self, forms: np.ndarray, *clusters: np.ndarray) -> np.ndarray:
        """Each form of blob needs stamps of its own, which take a fraction of a second."""
        images = np.empty((len(forms), *self.size))
        for form in np.unique(forms, axis=0):
            values = {"half_axes": form[:2], "alpha": form[2], "beta": form[3]}
            own = (forms == form).all(1)
            images[own] = self.model_copy(update=values)._stamps.render(*(c[own] for c in clusters))
        return images

    def add(self, name: str = "x", dims: tuple[str, ...] = ()) -> TensorVariable:
        cluster, blob, labelled = f"{name}_cluster", f"{name}_slot", self.space.dims(name, dims)
        slots = (
            range(int(poisson.isf(TAIL, span(mean)[1])) + 1)
            for mean in (self.mean_clusters, self.mean_blobs)
        )
        pm.modelcontext(None).add_coords(
            {cluster: next(slots), blob: next(slots), "axis": ("row", "column")}
        )
        p = self.in_graph(name)
        count = pm.Poisson(f"{name}_clusters", p.mean_clusters, dims=dims or None)
        blobs = pm.Poisson(f"{name}_blobs", p.mean_blobs, dims=(*dims, cluster))
        angles = pm.Uniform(f"{name}_angles", 0, np.pi, dims=(*dims, cluster))
        centres = pm.Uniform(f"{name}_centres", 0, self.size, dims=(*dims, cluster, "axis"))
        offsets = pm.Normal(f"{name}_offsets", 0, p.cluster_sd, dims=(*dims, cluster, blob, "axis"))
        clusters, form = (count, blobs, angles, centres, offsets), [*p.half_axes, p.alpha, p.beta]
        if is_tensor(form):
            image = RowOp(self._render_each, (1, 0, 1, 1, 2, 3), self.size)(form, *clusters)
        else:
            image = RowOp(self._stamps.render, (0, 1, 1, 2, 3), self.size)(*clusters)
        return pm.Deterministic(name, image, dims=labelled)
