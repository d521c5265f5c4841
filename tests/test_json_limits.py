"""JSON values are never rounded silently, and their depth is limited."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_chat.base.json_codec import from_json
from mcp_chat.model.messages import ToolCallRequest
from mcp_chat.schema.coercion import coerce_text
from mcp_chat.servers.parsing import parse_message
from mcp_chat.tools.traits import unwrap_call

INEXACT_LITERALS = ["12345678901234567890.12", "9007199254740993.0", "1e-400", "1e-99999999999999999999", "1e400"]


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_double_is_accepted_in_common_notations(number):
    for literal in (repr(number), f"{number:.16e}", repr(number).upper()):
        assert from_json(literal) == number


@pytest.mark.parametrize("literal", INEXACT_LITERALS)
def test_inexact_number_is_rejected(literal):
    with pytest.raises(ValueError, match=r"would be sent as|finite"):
        from_json(literal)


@pytest.mark.parametrize("literal", INEXACT_LITERALS)
def test_inexact_number_in_structured_content_keeps_its_digits(literal):
    message = parse_message(b'{"result":{"structuredContent":{"a":%s,"b":1.10}}}' % literal.encode())
    assert message["result"]["structuredContent"] == {"a": literal, "b": 1.1}


def test_nesting_depth_is_limited():
    assert from_json("[" * 100 + "]" * 100) == json.loads("[" * 100 + "]" * 100)
    with pytest.raises(ValueError, match="nested too deeply"):
        from_json("[" * 101 + "]" * 101)


def test_stored_call_with_deep_arguments_can_be_displayed():
    call = ToolCallRequest("1", "s__echo", '{"a":' + "[" * 2000 + "]" * 2000 + "}")
    assert unwrap_call(call) == ("s__echo", {})


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": ["string", "null"]}, None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, None),
        ({"type": "string", "nullable": True}, None),
        ({"type": "string"}, "null"),
    ],
)
def test_null_text_is_null_where_schema_allows_it(schema, expected):
    assert coerce_text("null", schema, {}) == expected
