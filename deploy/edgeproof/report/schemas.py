"""JSON Schemas, made from the types that read and write the files."""

import json
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import FloatSchema, ModelSchema

from edgeproof.profile.device import Device
from edgeproof.profile.model import Profile
from edgeproof.report.model import Report, Unfinished


class _ForReports(GenerateJsonSchema):
    def float_schema(self, schema: FloatSchema) -> JsonSchemaValue:
        return {"anyOf": [{"type": "number"}, {"enum": ["Infinity", "-Infinity", "NaN"]}]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _ForProfiles(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        result = super().model_schema(schema)
        if schema["cls"] is Device:
            result.pop("required", None)  # It may inherit them.
        elif "required" not in result:
            result["type"] = ["object", "null"]  # A section may be left empty.
        return result

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text(kind: str) -> str:
    if kind == "report":
        config = ConfigDict(use_attribute_docstrings=True)
        adapter: TypeAdapter[Any] = TypeAdapter(Report | Unfinished, config=config)
        schema = adapter.json_schema(schema_generator=_ForReports)
    else:
        section = Profile if kind == "profile" else Device
        schema = section.model_json_schema(schema_generator=_ForProfiles)
    return json.dumps({"$schema": GenerateJsonSchema.schema_dialect, **schema}, indent=1) + "\n"
