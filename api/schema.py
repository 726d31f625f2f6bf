"""The settings model, as the OpenAPI document shows it: whole in replies, and as a merge patch."""

from typing import Any

from pgherd.config import Settings

_REFERENCE = "#/components/schemas/"


def _schemas(suffix: str) -> dict[str, Any]:
    root = Settings.model_json_schema(ref_template=f"{_REFERENCE}{{model}}{suffix}")
    tables = root.pop("$defs") | {"Settings": root}
    return {f"{name}{suffix}": table | {"title": f"{name}{suffix}"} for name, table in tables.items()}


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    notes: dict[str, Any] = {
        key: schema[key] for key in ("description", "x-live", "x-remote") if key in schema
    }
    value = {key: each for key, each in schema.items() if key not in (*notes, "default", "title")}
    if isinstance(value.get("additionalProperties"), dict):
        value["additionalProperties"] = _or_null(value["additionalProperties"])
    return {"anyOf": [value, {"type": "null"}], **notes}


def _without_write_only(schema: Any) -> Any:
    """Secrets do appear in replies, as a mask."""
    if isinstance(schema, dict):
        return {key: _without_write_only(value) for key, value in schema.items() if key != "writeOnly"}
    return list(map(_without_write_only, schema)) if isinstance(schema, list) else schema


def describe_settings(document: dict[str, Any]) -> None:
    patches = _schemas("Patch")
    for table in patches.values():
        table["properties"] = {name: _or_null(each) for name, each in table["properties"].items()}
    document["components"]["schemas"] |= _without_write_only(_schemas("")) | patches
    reply = document["paths"]["/v1/config"]["get"]["responses"]["200"]
    reply["content"] = {"application/json": {"schema": {"$ref": f"{_REFERENCE}Settings"}}}
