"""Selects the images to send. Every request resends the history, so old images are replaced with a placeholder."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from mcp_chat.config.providers import Quirk
from mcp_chat.model.messages import Message

# Tool results with images are pruned in batches, because each pruning invalidates the endpoint's prompt cache.
PRUNE_BATCH_SIZE = 3

# `BodyEncoder` compares messages by identity, so each pruned copy is created only once.
_pruned_copies: WeakKeyDictionary[Message, Message] = WeakKeyDictionary()


def prune_images(messages: Sequence[Message], quirks: Collection[Quirk]) -> Sequence[Message]:
    image_indexes = [index for index, message in enumerate(messages) if message.images]
    if not image_indexes:
        return messages
    pruned = list(messages)
    for index in _select_images_to_drop(messages, image_indexes, quirks):
        pruned[index] = _remove_images(messages[index])
    if "one_image" in quirks and len(pruned[image_indexes[-1]].images) > 1:
        latest = pruned[image_indexes[-1]]
        pruned[image_indexes[-1]] = replace(_remove_images(latest), images=latest.images[-1:])
    return pruned


def _select_images_to_drop(
    messages: Sequence[Message], image_indexes: list[int], quirks: Collection[Quirk]
) -> list[int]:
    """Return the subset of `image_indexes` whose messages are sent without their images."""
    if "no_images" in quirks:
        return image_indexes
    if "one_image" in quirks:
        return image_indexes[:-1]
    group_start = image_indexes[-1]  # first index of the messages that were added with the latest image
    while group_start and messages[group_start - 1].role != "assistant":
        group_start -= 1
    old_indexes = [index for index in image_indexes if index < group_start]
    if "latest_images" in quirks:
        return old_indexes
    # Images that the user attached are retained.
    tool_indexes = [index for index in old_indexes if messages[index].role == "tool"]
    full_batch_count = max(len(tool_indexes) - 1, 0) // PRUNE_BATCH_SIZE
    return tool_indexes[: full_batch_count * PRUNE_BATCH_SIZE]


def _remove_images(message: Message) -> Message:
    if message not in _pruned_copies:
        _pruned_copies[message] = replace(message, text=f"{message.text}\n[An image was left out here.]", images=())
    return _pruned_copies[message]
