"""A trained observer as an `.npz` file of numbers and one JSON outline. Reading it runs no code."""

import io
import json
from typing import Any

import numpy as np

from idealobs.observers.learned.backgrounds import Wiener
from idealobs.observers.learned.blending import Blend
from idealobs.observers.learned.classifier import Classifier
from idealobs.observers.learned.features import Features, Pooling
from idealobs.observers.learned.grid import Grid
from idealobs.observers.learned.path_integral import PathIntegral
from idealobs.observers.learned.trained import Classifying, Denoising, Template, Trained
from idealobs.observers.learned.undoing import Reader, Undoing

FORMAT = 2
RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Trained, Blend, Template),
        *(Classifying, Classifier, Features, Pooling),
        *(Denoising, Grid, PathIntegral, Reader, Undoing, Wiener),
    )
}


def to_bytes(trained: Trained) -> bytes:
    arrays: dict[str, Any] = {}

    def outline(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"array_{len(arrays)}"] = value
            return {"array": name}
        if type(value) in RECORDS.values():
            return {"record": type(value).__name__, "fields": outline(value._asdict())}
        if isinstance(value, dict):
            return {"table": {key: outline(item) for key, item in value.items()}}
        if isinstance(value, list | tuple):
            return list(map(outline, value))
        return value.item() if isinstance(value, np.generic) else value

    text, file = json.dumps({"format": FORMAT, "observer": outline(trained)}), io.BytesIO()
    np.savez(file, allow_pickle=False, outline=np.frombuffer(text.encode(), np.uint8), **arrays)
    return file.getvalue()


def from_bytes(contents: bytes) -> Trained:
    def built(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(built, value))
        if not isinstance(value, dict):
            return value
        if "table" in value:
            return {key: built(item) for key, item in value["table"].items()}
        if "array" in value:
            return arrays[value["array"]]
        return RECORDS[value["record"]](**built(value["fields"]))

    try:
        arrays = dict(np.load(io.BytesIO(contents), allow_pickle=False))
        stated = json.loads(arrays["outline"].tobytes())
        trained = built(stated["observer"]) if stated["format"] == FORMAT else None
    except Exception as error:  # damage can raise nearly anything, in the zip or in a header
        raise ValueError("this is not a trained observer, or it is damaged") from error
    if not isinstance(trained, Trained):
        raise ValueError("this trained observer is of another version; train it again")
    return trained
