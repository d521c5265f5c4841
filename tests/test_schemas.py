"""Tool schemas: repair for providers, argument validation and coercion, and portable tool names."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from support.paths import get_external_data
from support.request_validation import check_schema

from mcp_chat.config.providers import PROVIDERS
from mcp_chat.schema.coercion import coerce_text, parse_quoted_arguments
from mcp_chat.schema.repair import repair_schema, simplify_schema
from mcp_chat.schema.validation import find_validation_errors
from mcp_chat.servers.tool import make_portable_name

MAX_SERIALIZED_LENGTH = 100_000

SCHEMA_KEYS = st.sampled_from(
    [
        *("type", "properties", "items", "prefixItems", "required", "anyOf", "oneOf", "allOf", "$ref", "enum", "const"),
        *("default", "description", "pattern", "format", "minimum", "maxLength", "multipleOf", "additionalProperties"),
        *("a", "b"),
    ]
)
SCHEMA_STRINGS = st.sampled_from(["object", "array", "string", "integer", "null", "date", "a", "#", "#/properties/a"])
SCHEMA_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 5000) | SCHEMA_STRINGS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(SCHEMA_KEYS, children, max_size=4),
    max_leaves=20,
)
NAMES = st.text(st.sampled_from("ab_.-1 查天"), min_size=1, max_size=4) | st.text(min_size=1, max_size=130)


def repair_and_validate(schema, provider):
    """Return `schema` repaired for `provider`. Fail if the provider would reject it or its loosened fallback."""
    repaired = repair_schema(schema, PROVIDERS[provider].quirks)
    check_schema(repaired, provider)
    check_schema(simplify_schema(repaired), provider)
    return repaired


@pytest.mark.parametrize(
    ("parameter_schema", "expected"),
    [
        ({"type": "string", "pattern": "^[^\\0]+$"}, {"type": "string", "description": "(pattern: ^[^\\0]+$)"}),
        ({"type": "object"}, {"type": "object", "properties": {}}),
        ({"enum": ["a"]}, {"type": "string", "enum": ["a"]}),
        ({"properties": {}, "required": ["x"]}, {"type": "object", "properties": {}}),
        ({"type": "date"}, {"type": "string"}),
        ({"type": "array"}, {"type": "array", "items": {}}),
        (
            {"type": ["array", "null"], "items": {"type": "string"}},
            {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]},
        ),
        ({"$ref": "#/nowhere", "description": "d"}, {"description": "d"}),
    ],
)
def test_parameter_schema_is_repaired(parameter_schema, expected):
    repaired = repair_schema({"properties": {"p": parameter_schema}})
    assert repaired["properties"]["p"] == expected


def test_root_combinator_is_converted_to_description():
    branches = [{"required": ["a"]}, {"properties": {"b": {}}, "required": ["b"]}]
    repaired = repair_and_validate({"type": "object", "properties": {"a": {}}, "anyOf": branches}, "kimi")
    assert list(repaired["properties"]) == ["a", "b"]
    assert repaired["description"] == "Give one of: a; b."


def test_recursive_references_are_inlined_with_bounded_size():
    node_schema = {"type": "object", "properties": {f"child{index}": {"$ref": "#/$defs/Node"} for index in range(30)}}
    schema = {"properties": {"p": {"$ref": "#/$defs/Node", "description": "d"}}, "$defs": {"Node": node_schema}}
    repaired = repair_and_validate(schema, "kimi")
    inlined_parameter = repaired["properties"]["p"]
    assert inlined_parameter["description"] == "d"
    assert len(inlined_parameter["properties"]) == 30
    assert len(json.dumps(repaired)) < MAX_SERIALIZED_LENGTH


def test_sibling_keywords_are_copied_into_union_branches_with_bounded_size():
    nested_schema = {}
    for _ in range(5):
        branches = [{"minItems": item_count} for item_count in range(10)]
        nested_schema = {"type": "array", "items": nested_schema, "anyOf": branches}
    repaired = repair_schema({"properties": {"p": nested_schema}})
    assert len(json.dumps(repaired)) < MAX_SERIALIZED_LENGTH


@pytest.fixture
def catalog_schemas():
    """The input schemas of tools from real servers."""
    catalog = json.loads(get_external_data("tool-search/catalog.json").read_text(encoding="utf-8"))
    schemas = [tool["inputSchema"] for tools in catalog.values() for tool in tools]
    assert len(schemas) == 772
    return schemas


def test_repaired_catalog_schemas_match_metaschema(catalog_schemas):
    for schema in catalog_schemas:
        Draft202012Validator.check_schema(repair_schema(schema))


@pytest.mark.parametrize("provider", ["deepseek", "kimi", "gemini", "llama.cpp"])
def test_provider_repair_keeps_all_catalog_parameters(catalog_schemas, provider):
    for schema in catalog_schemas:
        repaired = repair_and_validate(schema, provider)
        assert set(repaired["properties"]) >= set(schema.get("properties", ()))


@given(
    root_schema=st.dictionaries(SCHEMA_KEYS, SCHEMA_VALUES),
    parameter_schema=SCHEMA_VALUES,
    provider=st.sampled_from(["deepseek", "kimi", "gemini", "lmstudio"]),
)
def test_malformed_schema_is_repaired_to_valid_schema(root_schema, parameter_schema, provider):
    repaired = repair_and_validate({**root_schema, "properties": {"a": parameter_schema}}, provider)
    Draft202012Validator.check_schema(repaired)
    assert "a" in repaired["properties"]


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        pytest.param({"p": "a" * 99 + "!"}, {"properties": {"p": {"pattern": "^(a+)+$"}}}, id="backtracking_pattern"),
        pytest.param(
            "1", {"oneOf": [{"pattern": "a"}, {"pattern": "1"}], "not": {"pattern": "b"}}, id="patterns_in_combinators"
        ),
        pytest.param({}, {"$ref": "#"}, id="circular_reference"),
        pytest.param({}, {"type": "date"}, id="unknown_type"),
    ],
)
def test_validation_tolerates_pathological_schema(value, schema):
    assert find_validation_errors(value, schema) == []


def test_validation_terminates_on_exponential_references():
    definitions = {f"d{depth}": {"allOf": [{"$ref": f"#/$defs/d{depth + 1}"}] * 2} for depth in range(60)}
    definitions["d0"]["$schema"] = "https://json-schema.org/draft/2020-12/schema"
    definitions["d60"] = {}
    assert find_validation_errors({}, {"$ref": "#/$defs/d0", "$defs": definitions}) == []


def test_validation_of_large_value_terminates_and_keeps_early_errors():
    rows_schema = {"uniqueItems": True, "items": {"properties": {"id": {"type": "integer"}}}}
    rows = [{"id": "x"}, *({"id": index} for index in range(100_000))]
    errors = find_validation_errors({"rows": rows}, {"properties": {"rows": rows_schema}, "required": ["name"]})
    assert errors == ["'name' is a required property", "rows.0.id: 'x' is not of type 'integer'"]


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        (None, {"type": "string", "nullable": True}),
        (None, {"allOf": [{"type": "object"}], "nullable": True}),
        (19.99, {"multipleOf": 0.01}),
        (0.5, {"minimum": 0, "exclusiveMinimum": True}),
        ({}, {"properties": {"n": {"default": 1}}, "required": ["n"]}),
        ([1, "a"], {"items": [{"type": "integer"}, {"type": "string"}]}),
    ],
)
def test_validation_accepts_possibly_valid_value(value, schema):
    assert find_validation_errors({"p": value}, {"properties": {"p": schema}}) == []


@pytest.mark.parametrize("schema", [{"anyOf": [{}, {"type": "null"}]}, {"type": "date"}])
def test_string_is_not_coerced_when_schema_may_allow_strings(schema):
    assert parse_quoted_arguments({"p": "2024"}, {"properties": {"p": schema}}) == {"p": "2024"}


def test_single_value_is_wrapped_for_nullable_array():
    schema = {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]}
    assert coerce_text("2024", schema, {}) == ["2024"]


@given(name_pairs=st.sets(st.tuples(NAMES, NAMES), max_size=30))
def test_portable_names_are_valid_and_unique(name_pairs):
    names = {make_portable_name(server_name, tool_name) for server_name, tool_name in name_pairs}
    assert len(names) == len(name_pairs)
    for name in names:
        assert re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name)


def test_portable_name_joins_server_and_tool_names():
    assert make_portable_name("time", "get_time") == "time__get_time"


@pytest.mark.parametrize(
    ("server_name", "tool_name", "expected"), [("s" * 70, "get_time", "get_time"), ("地图", "docs.find", "docs_find")]
)
def test_sanitized_portable_name_contains_tool_name(server_name, tool_name, expected):
    assert expected in make_portable_name(server_name, tool_name)
