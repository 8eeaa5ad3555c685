"""The registry of models that a study file can name. An entry's module loads on first use."""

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
        "pymc": "idealobs.models.custom:PymcObject",
        "black-box": "idealobs.models.black_box:BlackBoxObject",
    },
    "signal": {
        "known": "idealobs.models.signals:KnownSignal",
        "normal": "idealobs.models.signals:NormalSignal",
        "disk": "idealobs.models.signals:Disk",
        "gaussian": "idealobs.models.lumpy:GaussianSignal",
    },
    "system": {
        "linear": "idealobs.models.linear:Linear",
        "spectral": "idealobs.models.spectral:Spectral",
        "gaussian-blur": "idealobs.models.blur:GaussianBlur",
        "pymc": "idealobs.models.custom:PymcSystem",
        "black-box": "idealobs.models.black_box:BlackBoxSystem",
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


def entry_class(kind: str, name: object) -> type[Entry]:
    if (key := str(name).strip().casefold()) not in ZOO[kind]:
        raise unknown(f"{kind} model", name, ZOO[kind])
    return resolve_name(ZOO[kind][key])


def entry_name(entry: Entry) -> str:
    """The name that a study file gives this model, or its import path if it is not in the zoo."""
    path = f"{type(entry).__module__}:{type(entry).__qualname__}"
    return next((name for kind in ZOO.values() for name in kind if kind[name] == path), path)
