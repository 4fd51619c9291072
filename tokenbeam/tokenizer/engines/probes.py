"""The fixed texts on which an engine must equal the reference before it is used."""

from tokenbeam.tokenizer.reference import Definition

_PROBES = [
    # Edges, and every sort of space
    *["", " ", "a", " a", "a ", "  a  b   ", "\n", "\na\n\nb \n \n  c\r\n\td\t\t1\r", "▁a ▁▁b"],
    "a\x0b\x0c\x1c\x1f\x00\x7fb\x85c \xa0d\u2003\u2028 e\u200b\u3000\ufeff\ufffd\xad",
    # Words, numbers and code
    "The quick brown fox jumps over the lazy dog, and it's not (quite) the end...\n\nIs it?",
    "I'm sure we'll say they'd've DON'T I'LL 'Twas it'ſ o’clock HTTPServer camelCase",
    "0 12 345 6789 1234567890 3.14 1,000 a1b22  7 \n8 ½ x² ٣٤٥ Ⅷ １２",
    'def f(x_1):\n    if x_1 >= 2:\n        return {"a": [b"\\n"]}  # ok\n\n\n</p>/\n',
    "".join(map(chr, range(0x21, 0x7F))),
    "=" * 70 + " " * 40 + "x" * 130,
    # Scripts, and what normalizers and case change
    "Größe İstanbul ΟΔΟΣ ς ǅ \u212a \u212b ﬁﬆ ẞ café cafe\u0301 a\u0315\u0323 \u0301",
    "Привет, мир! مرحبا \u0600 1 שלום नमस्ते दुनिया สวัสดี น้ำ",
    "你好，世界。 こんにちは、カタカナ ｶﾞ 한국어 \u1100\u1161\u11a8 𠮷",
    "👍🏽 👩\u200d💻🇩🇪 ❤\ufe0f 𝐀𝟏 \ue000 \U000e0041 \U0010fffd",
    # One of each general category, since tiktoken drops what its pattern does not match
    "Ж ж ǅ ʰ א \u0301 \u0903 \u20dd ٣ Ⅷ ½ ‿ – 「 」 « » ¿ × € ˘ © \u2029 \x9f \u200e \u0378",
]
_ADDED_TOKENS_PROBED = 8


def probes_for(definition: Definition) -> list[str]:
    """The same for every tokenizer, but for some of its own added tokens."""
    tokens = [
        *(token["content"] for token in definition.ordinary_tokens[:_ADDED_TOKENS_PROBED]),
        *sorted(definition.special)[:_ADDED_TOKENS_PROBED],
    ]
    return _PROBES + [f"{token}a {token} b{token}{token}\n" for token in tokens]
