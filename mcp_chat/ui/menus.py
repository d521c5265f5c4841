"""Parses the user's answer to a menu, for both the live and the plain terminal."""

import unicodedata
from collections.abc import Sequence

_YES_NO_ALIASES = {"y": "Yes", "yes": "Yes", "n": "No", "no": "No", "是": "Yes", "好": "Yes", "否": "No", "不": "No"}


def find_option_index(user_input: str, options: Sequence[str]) -> int | None:
    """Return the index of the option that `user_input` selects: by number, or the first "Yes" or "No" option."""
    user_input = unicodedata.normalize("NFKC", user_input)  # Chinese input methods produce full-width digits
    yes_or_no = _YES_NO_ALIASES.get(user_input.lower())
    for index, option in enumerate(options):
        if user_input == str(index + 1) or yes_or_no == option.partition(",")[0]:
            return index
    return None
