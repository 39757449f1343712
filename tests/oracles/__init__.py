"""Values that R wrote. Each .R script here writes the .json file of the same name."""

import json
from functools import cache
from pathlib import Path


@cache
def from_r(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())
