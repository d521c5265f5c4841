"""Escape sequences that prompt_toolkit does not know are never read as Esc followed by text."""

import pytest
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.keys import Keys
from support.processes import skip_on_windows

from mcp_chat.ui.live.escape_sequences import EscapeSequenceDecoder

pytestmark = skip_on_windows("The Windows console reports keys as events")


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(
    ("sequence", "expected_keys"),
    [
        ("\x1bOM", [Keys.BracketedPaste]),
        ("\x1b[13;2u", [Keys.BracketedPaste]),
        ("\x1b[27;2;13~", [Keys.BracketedPaste]),
        ("\x1b[13u", [Keys.ControlM]),
        ("\x1b[99;5u", [Keys.ControlC]),
        ("\x1b[27;5;99~", [Keys.ControlC]),
        ("\x1b[32;2u", [" "]),
        ("\x1b[27u", [Keys.Escape]),
        ("a\x1b[Ib", ["a", "b"]),
        ("\x1b[?62;4c", []),
        ("\x1b[57441;2u", []),
        ("\x1b", [Keys.Escape]),
        ("\x1bb", [Keys.Escape, "b"]),
        ("\x1b[D", [Keys.Left]),
    ],
)
def test_sequence_is_decoded_or_ignored(sequence, expected_keys, is_split):
    key_presses = []
    with create_pipe_input() as source:
        EscapeSequenceDecoder(source)
        for chunk in sequence if is_split else [sequence]:
            source.send_text(chunk)
            key_presses += source.read_keys()
        key_presses += source.flush_keys()
    assert [key_press.key for key_press in key_presses] == expected_keys
