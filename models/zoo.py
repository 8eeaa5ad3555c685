"""The registry of models that a study file can name. An entry's module loads on first use."""

from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import entry_points
from itertools import chain
from pkgutil import resolve_name
from typing import Any

from pydantic import SerializationInfo, ValidationInfo
from pydantic_core import core_schema

from idealobs.models._core.parameters import Entry, unknown

ZOO = {
    "object": {
        "normal": "idealobs.models.objects.mixture:MultivariateNormal",
        "gaussian-mixture": "idealobs.models.objects.mixture:GaussianMixture",
        "torso": "idealobs.models.patients.torso:Torso",
        "ct-slice": "idealobs.models.patients.ct:CtSlice",
        "ct-series": "idealobs.models.patients.ct:CtSeries",
        "ct-volume": "idealobs.models.patients.ct:CtVolume",
        "ct-pairs": "idealobs.models.patients.ct:CtPairs",
        "material-maps": "idealobs.models.patients.material_maps:MaterialMaps",
        "cylinder": "idealobs.models.patients.cylinder:Cylinder",
        "slices": "idealobs.models.patients.given_slices:GivenSlices",
        "samples": "idealobs.models.patients.samples:Samples",
        "lumpy": "idealobs.models.objects.lumpy:Lumpy",
        "clustered-lumpy": "idealobs.models.objects.clustered_lumpy:ClusteredLumpy",
        "flat": "idealobs.models.objects.flat:Flat",
        "images": "idealobs.models.objects.images:Images",
        "power-law": "idealobs.models.objects.gaussian_fields:PowerLaw",
        "learned-fields": "idealobs.models.objects.gaussian_fields:LearnedFields",
        "fields": "idealobs.models.objects.gaussian_fields:GivenFields",
        "flow": "idealobs.models.objects.flow:Flow",
        "saved-flow": "idealobs.models.objects.flow:SavedFlow",
        "generator": "idealobs.models.objects.generator:Generator",
        "pymc": "idealobs.models.custom.from_pymc:PymcObject",
        "black-box": "idealobs.models.custom.black_box:BlackBoxObject",
    },
    "signal": {
        "known": "idealobs.models.signals.base:KnownSignal",
        "normal": "idealobs.models.signals.base:NormalSignal",
        "disk": "idealobs.models.signals.base:Disk",
        "lesion": "idealobs.models.signals.lesion:Lesion",
        "gaussian": "idealobs.models.signals.spots:GaussianSignal",
        "disk-2d": "idealobs.models.signals.shapes:ImageDisk",
        "ellipse": "idealobs.models.signals.shapes:Ellipse",
        "array": "idealobs.models.signals.shapes:ArraySignal",
        "random-spot": "idealobs.models.signals.spots:RandomSpot",
    },
    "system": {
        "linear": "idealobs.models.systems.linear:Linear",
        "spectral": "idealobs.models.xray.spectral:Spectral",
        "ct-scan": "idealobs.models.scan.scanner:CtScan",
        "gaussian-blur": "idealobs.models.systems.blur:GaussianBlur",
        "projector": "idealobs.models.systems.tomography:Projector",
        "planar-camera": "idealobs.models.gamma.cameras:PlanarCamera",
        "spect": "idealobs.models.gamma.cameras:Spect",
        "mri": "idealobs.models.systems.mri:Mri",
        "processed": "idealobs.models.processing.system:ProcessedSystem",
        "pipeline": "idealobs.models.systems.staged:Pipeline",
        "operator": "idealobs.models.systems.operators:Operator",
        "pymc": "idealobs.models.custom.from_pymc:PymcSystem",
        "black-box": "idealobs.models.custom.black_box:BlackBoxSystem",
    },
    "stage": {
        "gain": "idealobs.models.systems.stages:Gain",
        "matrix": "idealobs.models.systems.linear:MatrixProduct",
        "gaussian-spread": "idealobs.models.systems.spread:GaussianSpread",
        "parallel-beam": "idealobs.models.systems.tomography:ParallelBeam",
        "operator": "idealobs.models.systems.operators:OperatorProduct",
        "collimated-projection": "idealobs.models.gamma.projection:CollimatedProjection",
        "coils": "idealobs.models.systems.mri:Coils",
        "coil-fourier": "idealobs.models.systems.mri:CoilFourier",
        "fourier": "idealobs.models.systems.fourier:Fourier",
        "beer-lambert": "idealobs.models.xray.stages:BeerLambert",
    },
    "noise": {
        "gaussian": "idealobs.models.systems.noise:GaussianNoise",
        "poisson": "idealobs.models.systems.noise:PoissonNoise",
        "laplace": "idealobs.models.systems.non_gaussian:LaplaceNoise",
        "poisson-gaussian": "idealobs.models.systems.non_gaussian:PoissonGaussianNoise",
        "transmission": "idealobs.models.systems.noise:Transmission",
        "log-transmission": "idealobs.models.systems.noise:LogTransmission",
    },
    "detector": {
        "photon-counting": "idealobs.models.xray.detectors:PhotonCounting",
        "energy-integrating": "idealobs.models.xray.detectors:EnergyIntegrating",
        "semiconductor": "idealobs.models.xray.semiconductor:Semiconductor",
        "scintillator": "idealobs.models.xray.scintillator:Scintillator",
    },
    "collimator": {
        "parallel-hole": "idealobs.models.gamma.collimators:ParallelHoles",
        "pinhole": "idealobs.models.gamma.collimators:Pinhole",
    },
    "processing": {
        "function": "idealobs.models.processing.function:PythonStep",
        "fbp": "idealobs.models.processing.reconstructions:FilteredBackprojection",
        "least-squares": "idealobs.models.processing.reconstructions:LeastSquares",
        "mlem": "idealobs.models.processing.reconstructions:Mlem",
        "smooth": "idealobs.models.processing.filters:Smooth",
        "median": "idealobs.models.processing.filters:Median",
        "total-variation": "idealobs.models.processing.filters:TotalVariation",
        "round": "idealobs.models.processing.filters:Round",
    },
    "estimate": {
        "location": "idealobs.models.goals:Location",
        "amount": "idealobs.models.goals:Amount",
    },
    "channels": {
        "svd": "idealobs.observers.linear.channels:SvdChannels",
        "krylov": "idealobs.observers.linear.channels:KrylovChannels",
        "pls": "idealobs.observers.linear.channels:PlsChannels",
        "laguerre-gauss": "idealobs.observers.linear.channels:LaguerreGaussChannels",
        "gabor": "idealobs.observers.linear.channels:GaborChannels",
        "dog": "idealobs.observers.linear.channels:DogChannels",
        "matrix": "idealobs.observers.linear.channels:MatrixChannels",
    },
    "observer": {
        "ideal": "idealobs.observers.ideal.methods:Ideal",
        "bke": "idealobs.observers.ideal.bke:Bke",
        "intrinsic": "idealobs.observers.ideal.intrinsic:Intrinsic",
        "ideal-variational": "idealobs.observers.ideal.methods:IdealVariational",
        "plug-in": "idealobs.observers.ideal.plug_in:PlugIn",
        "hotelling": "idealobs.observers.linear.hotelling:Hotelling",
        "scanning-hotelling": "idealobs.observers.linear.hotelling:ScanningHotelling",
        "cho": "idealobs.observers.linear.hotelling:Cho",
        "npw": "idealobs.observers.linear.hotelling:Npw",
        "npwe": "idealobs.observers.linear.hotelling:Npwe",
        "learned": "idealobs.observers.learned.learned:Learned",
        "cio": "idealobs.observers.learned.observer:Cio",
        "intrinsic-sampled": "idealobs.observers.published.xu_noo:IntrinsicSampled",
        "algorithm-1": "idealobs.observers.published.xu_noo:Algorithm1",
        "kupinski": "idealobs.observers.published.lumpy_chains:Kupinski",
        "cio-extended-mcmc": "idealobs.observers.published.lumpy_chains:ExtendedMcmc",
        **{
            f"cio-{method}-{form}-known-background": "idealobs.observers.published.lumpy_chains:"
            + (method.title() + form.title())
            for method in ("mcmc", "analytic")
            for form in ("posterior", "prior")
        },
    },
}


@cache
def entries(kind: str) -> dict[str, str]:
    """With those that other packages register in the entry point group `idealobs.KIND`."""
    added = {point.name.casefold(): point.value for point in entry_points(group=f"idealobs.{kind}")}
    return ZOO[kind] | {name: path for name, path in added.items() if name not in ZOO[kind]}


def entry_class(kind: str, name: object) -> type[Entry]:
    key = str(name).strip().casefold()
    if (path := ZOO[kind].get(key) or entries(kind).get(key)) is None:
        raise unknown(f"{kind} model", name, entries(kind))
    return resolve_name(path)


@dataclass(frozen=True)
class registered:
    """Marks a field that holds any registered part of a kind, which a study file gives as a table
    with a `model`: `noise: Annotated[NoiseLaw, registered("noise")]`."""

    kind: str

    def __get_pydantic_core_schema__(self, base: type, handler: Any) -> Any:
        saved = core_schema.plain_serializer_function_ser_schema(_as_table, info_arg=True)
        return core_schema.with_info_plain_validator_function(
            partial(self._built, base), serialization=saved
        )

    def _built(self, base: type, value: Any, info: ValidationInfo) -> Entry:
        if isinstance(value, base):
            return value  # type: ignore[return-value]
        if not isinstance(value, dict) or "model" not in value:
            raise ValueError(f"this must be a table with a model: {', '.join(entries(self.kind))}")
        parameters = {key: item for key, item in value.items() if key != "model"}
        kind = entry_class(self.kind, value["model"])
        return kind.model_validate(parameters, context=info.context)


def _as_table(part: Entry, info: SerializationInfo) -> dict[str, Any]:
    options = {key: getattr(info, key) for key in ("mode", "by_alias", "exclude_none", "context")}
    return {"model": entry_name(part), **part.model_dump(**options)}


def entry_name(entry: Entry) -> str:
    """The name that a study file gives this model, or its import path if it is not in the zoo."""
    path = f"{type(entry).__module__}:{type(entry).__qualname__}"
    tables = chain(ZOO.values(), map(entries, ZOO))
    return next((name for table in tables for name in table if table[name] == path), path)
