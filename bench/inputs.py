"""Generates deterministic model responses and tool catalogs."""

import random


def generate_markdown(length, seed=0):
    """Return about `length` bytes of headings, paragraphs, lists, code blocks and tables."""
    rng = random.Random(seed)
    blocks = []
    words = [
        "the",
        "server",
        "returns",
        "**every result**",
        "in",
        "`order`",
        "and",
        "然后模型继续回答",
        "with",
        "*care*",
    ]

    def generate_sentence(word_count):
        return " ".join(rng.choices(words, k=word_count))

    while sum(len(block.encode()) + 2 for block in blocks) < length:
        blocks += [
            f"## {generate_sentence(4)}",
            generate_sentence(70),
            "\n".join(f"- {generate_sentence(12)}" for _ in range(4)),
        ]
        code = (f"    total_{n} = compute(items[{n}], 'key') + {rng.random():.3f}  # step" for n in range(8))
        table = (f"| {generate_sentence(2)} | {rng.randrange(999)} | {generate_sentence(4)} |" for _ in range(4))
        blocks += [
            "\n".join(["```python", "def run(items):", *code, "```"]),
            "\n".join(["| a | b | c |", "|---|--:|---|", *table]),
        ]
    return "\n\n".join(blocks)


def generate_tools(count):
    """Return `count` tool definitions. Word frequencies follow a Zipf distribution, as in natural language."""
    rng = random.Random(count)
    words = ["".join(rng.choices("abcdefghiklmnoprstu", k=6)) for _ in range(3000)]

    def sample_words(word_count):
        return rng.choices(words, [1 / rank for rank in range(10, 3010)], k=word_count)

    return [
        {
            "name": "_".join([*sample_words(2), str(index)]),
            "description": " ".join(sample_words(40)),
            "inputSchema": {
                "type": "object",
                "properties": {
                    word: {"type": "string", "description": " ".join(sample_words(8))} for word in sample_words(4)
                },
            },
        }
        for index in range(count)
    ]
