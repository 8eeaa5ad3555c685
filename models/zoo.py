"""The registry of models that a study file can name. An entry's module loads on first use."""

from functools import cache
from importlib.metadata import entry_points
from itertools import chain
from pkgutil import resolve_name

from idealobs.models._core.parameters import Entry, unknown

ZOO = {
    "object": {
        "normal": "idealobs.models.objects.mixture:MultivariateNormal",
        "gaussian-mixture": "idealobs.models.objects.mixture:GaussianMixture",
        "torso": "idealobs.models.patients.torso:Torso",
        "ct-slice": "idealobs.models.patients.ct:CtSlice",
        "ct-series": "idealobs.models.patients.ct:CtSeries",
        "ct-pairs": "idealobs.models.patients.ct:CtPairs",
        "material-maps": "idealobs.models.patients.material_maps:MaterialMaps",
        "samples": "idealobs.models.patients.samples:Samples",
        "lumpy": "idealobs.models.objects.lumpy:Lumpy",
        "clustered-lumpy": "idealobs.models.objects.clustered_lumpy:ClusteredLumpy",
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
        "gaussian": "idealobs.models.signals.spots:GaussianSignal",
        "random-spot": "idealobs.models.signals.spots:RandomSpot",
    },
    "system": {
        "linear": "idealobs.models.systems.linear:Linear",
        "spectral": "idealobs.models.xray.spectral:Spectral",
        "gaussian-blur": "idealobs.models.systems.blur:GaussianBlur",
        "projector": "idealobs.models.systems.operators:Projector",
        "operator": "idealobs.models.systems.operators:Operator",
        "pymc": "idealobs.models.custom.from_pymc:PymcSystem",
        "black-box": "idealobs.models.custom.black_box:BlackBoxSystem",
    },
    "estimate": {
        "location": "idealobs.models.goals:Location",
        "amount": "idealobs.models.goals:Amount",
    },
    "channels": {
        "svd": "idealobs.observers.linear.channels:SvdChannels",
        "pls": "idealobs.observers.linear.channels:PlsChannels",
        "laguerre-gauss": "idealobs.observers.linear.channels:LaguerreGaussChannels",
        "gabor": "idealobs.observers.linear.channels:GaborChannels",
        "dog": "idealobs.observers.linear.channels:DogChannels",
        "matrix": "idealobs.observers.linear.channels:MatrixChannels",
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


def entry_name(entry: Entry) -> str:
    """The name that a study file gives this model, or its import path if it is not in the zoo."""
    path = f"{type(entry).__module__}:{type(entry).__qualname__}"
    tables = chain(ZOO.values(), map(entries, ZOO))
    return next((name for table in tables for name in table if table[name] == path), path)
