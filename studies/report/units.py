"""The units of the numbers that a sweep or a search varies, where their names do not give them."""

import re

UNITS = {
    "kvp": "kV",
    "width|center|spacing|cluster_sd": "pixels",
    "water|iodine": "mm × g/ml",
}
SAYS_ITS_UNIT = re.compile(r"(^|_)(mm|mm2|kev|px|deg|ugy|mgy|nj|mas|mg_ml|magnitude)(_|$)")


def with_unit(name: str) -> str:
    if not SAYS_ITS_UNIT.search(name):
        for keys, unit in UNITS.items():
            if re.search(rf"(^|_)({keys})(_\d+)?$", name):
                return f"{name} ({unit})"
    return name
