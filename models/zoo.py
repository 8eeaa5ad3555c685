"""The registry of models that a study file can name. An entry's module loads on first use."""

from functools import cache
from importlib.metadata import entry_points
from itertools import chain
from pkgutil import resolve_name

from idealobs.models.entry import Entry, unknown

ZOO = {
    "object": {
        "normal": "idealobs.models.mixture:MultivariateNormal",
        "gaussian-mixture": "idealobs.models.mixture:GaussianMixture",
        "torso": "idealobs.models.torso:Torso",
        "ct-slice": "idealobs.models.ct:CtSlice",
        "ct-series": "idealobs.models.ct:CtSeries",
        "ct-pairs": "idealobs.models.ct:CtPairs",
        "material-maps": "idealobs.models.material_maps:MaterialMaps",
        "samples": "idealobs.models.samples:Samples",
        "lumpy": "idealobs.models.lumpy:Lumpy",
        "clustered-lumpy": "idealobs.models.clustered:ClusteredLumpy",
        "power-law": "idealobs.models.fields:PowerLaw",
        "learned-fields": "idealobs.models.fields:LearnedFields",
        "fields": "idealobs.models.fields:GivenFields",
        "flow": "idealobs.models.flow:Flow",
        "saved-flow": "idealobs.models.flow:SavedFlow",
        "generator": "idealobs.models.generator:Generator",
        "pymc": "idealobs.models.custom:PymcObject",
        "black-box": "idealobs.models.black_box:BlackBoxObject",
    },
    "signal": {
        "known": "idealobs.models.signals:KnownSignal",
        "normal": "idealobs.models.signals:NormalSignal",
        "disk": "idealobs.models.signals:Disk",
        "gaussian": "idealobs.models.spots:GaussianSignal",
        "random-spot": "idealobs.models.spots:RandomSpot",
    },
    "system": {
        "linear": "idealobs.models.linear:Linear",
        "spectral": "idealobs.models.spectral:Spectral",
        "gaussian-blur": "idealobs.models.blur:GaussianBlur",
        "projector": "idealobs.models.operators:Projector",
        "operator": "idealobs.models.operators:Operator",
        "pymc": "idealobs.models.custom:PymcSystem",
        "black-box": "idealobs.models.black_box:BlackBoxSystem",
    },
    "estimate": {
        "location": "idealobs.models.goals:Location",
        "amount": "idealobs.models.goals:Amount",
    },
    "channels": {
        "svd": "idealobs.observers.channels:SvdChannels",
        "pls": "idealobs.observers.channels:PlsChannels",
        "laguerre-gauss": "idealobs.observers.channels:LaguerreGaussChannels",
        "gabor": "idealobs.observers.channels:GaborChannels",
        "dog": "idealobs.observers.channels:DogChannels",
        "matrix": "idealobs.observers.channels:MatrixChannels",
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
