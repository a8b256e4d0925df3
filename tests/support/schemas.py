"""Validates JSON against docs/schemas, as published and strictly."""

import json
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.jsonschema import DRAFT202012

FOLDER = Path(__file__).parents[2] / "docs" / "schemas"
SCHEMAS = {path.name: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.schema.json"))}
FORMATS = [name.partition(".")[0] for name in SCHEMAS]


def _closed(schema):
    return {**_strict(schema), "unevaluatedProperties": False}


def _strict(schema):
    """Forbid unlisted fields and values. A schema is closed where it is used, since others may extend it."""
    strict = dict(schema)
    if "examples" in schema:
        strict["enum"] = schema["examples"]
    if "items" in schema:
        strict["items"] = _closed(schema["items"])
    for key, change in (("properties", _closed), ("$defs", _strict)):
        if key in schema:
            strict[key] = {name: change(part) for name, part in schema[key].items()}
    return strict


@cache
def _validator(format, strict):
    change = _strict if strict else dict
    # The registry has no way to fetch, so a reference to the network fails.
    registry = Registry().with_resources((name, DRAFT202012.create_resource(change(s))) for name, s in SCHEMAS.items())
    root = {"$ref": f"{format}.schema.json"}
    return Draft202012Validator(_closed(root) if strict else root, registry=registry)


def violations(data, format, *, strict=True):
    return [f"{error.json_path}: {error.message[:200]}" for error in _validator(format, strict).iter_errors(data)]
