"""Every chat template in the `trl` wheel, against `apply_chat_template` and each one's tagged twin.

    python -m tests.conformance.chat_templates [NAME ...]

The templates' tokenizers are not at hand, so GPT-2's gets each template's tags as special tokens.
"""

import datetime
import importlib.util
import os
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerFast

from tests.chat.talks import make_conversation
from tests.support import small_tokenizer
from tokenbeam.chat.encode import ChatEncoder
from tokenbeam.errors import TokenbeamError
from tokenbeam.tokenizer.resolve import load_tokenizer

DATE = datetime.date(2026, 1, 1)
TAG = re.compile(
    r"<[|｜][^<>\s'{}+]+>|<[^<>\s'{}+]+\|>|</?\w+_of_\w+>|\[/?[A-Z_]{4,}\]|</?s>|</?assistant>"
)
ROLES = ["<|user|>", "<|assistant|>", "<|system|>", "<|tool|>"]
WORD = re.compile(r"([a-z])\d{4}")  # a word of `make_conversation`, which begins with its kind


class Clock(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return cls(DATE.year, DATE.month, DATE.day)


def tokenizer_for(source):
    backend = Tokenizer.from_file(f"{small_tokenizer()}/tokenizer.json")
    tags = sorted({*TAG.findall(source), *ROLES, "<s>", "</s>"})
    backend.add_special_tokens([AddedToken(tag, normalized=False) for tag in tags])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=source
    )


def reference(tokenizer, talk, masks):
    """The ids, and the mask if asked, or None if the template rejects the conversation."""
    try:
        with mock.patch("transformers.utils.chat_template_utils.datetime", Clock):
            return tokenizer.apply_chat_template(
                talk.messages,
                tools=talk.tools,
                return_dict=True,
                return_assistant_tokens_mask=masks,
                **talk.variables or {},
            )
    except Exception:
        return None


def shown(tokenizer, ids, trained):
    """The text, and each stretch of it that is trained."""
    cuts = np.flatnonzero(np.diff(np.asarray(trained, int), prepend=0, append=0))
    return [tokenizer.decode(ids[start:stop]) for start, stop in cuts.reshape(-1, 2)]


def said(stretches):
    """The messages' words in them, and the tag that ends each."""
    words = [found[0] for text in stretches for found in WORD.finditer(text)]
    return words, [(TAG.findall(text.rstrip()[-40:]) or [""])[-1] for text in stretches]


def check(path, talks):
    """Counts what came of each conversation, and returns an example of each kind of fault."""
    source, twin_path = path.read_text(), path.with_stem(f"{path.stem}_training")
    tokenizer, is_tagged = tokenizer_for(source), "endgeneration" in source
    twin = tokenizer_for(source) if twin_path.exists() else None
    if twin:
        twin.chat_template = twin_path.read_text()
    encoder = ChatEncoder(load_tokenizer(tokenizer), DATE, True, False)
    counts, examples = Counter(), {}
    for talk in talks:
        expected = reference(tokenizer, talk, is_tagged)
        try:
            ours = encoder.encode([talk])
        except TokenbeamError as error:
            outcome, example = "refused", str(error)
        else:
            outcome, example = compare(tokenizer, twin, talk, ours, expected)
        counts[outcome] += 1
        examples.setdefault(outcome, example)
    return counts, examples


def compare(tokenizer, twin, talk, ours, expected):
    if ours.failures or not expected:
        is_agreed = bool(ours.failures) == (not expected)
        return "rejected by both" if is_agreed else "WRONGLY REJECTED", [
            vars(e) for e in ours.failures.values()
        ]
    ids, trained = ours.ids.values.tolist(), (ours.mask & 1).tolist()
    if ids != expected["input_ids"]:
        return "WRONG IDS", (tokenizer.decode(ids), tokenizer.decode(expected["input_ids"]))
    if "assistant_masks" in expected:
        return "equal" if trained == expected["assistant_masks"] else "WRONG MASK", None
    stretches, text = shown(tokenizer, ids, trained), tokenizer.decode(ids)
    words, ends = said(stretches)
    if any(role in text[:-16] for text in stretches for role in ROLES):
        return "WRONG HEADER", stretches
    if words != [found[0] for found in WORD.finditer(text) if found[1] in "arc"]:
        return "WRONG WORDS", (text, stretches)
    theirs = twin and reference(twin, talk, True)
    if not theirs:
        return "right words", None
    tagged = shown(twin, theirs["input_ids"], theirs["assistant_masks"])
    if theirs["input_ids"] == ids and [t.strip() for t in tagged] == [t.strip() for t in stretches]:
        return "equal", None
    twins_words, twins_ends = said(tagged)
    # A twin may keep other reasoning than the stock template does.
    if [w for w in words if w[0] != "r"] == [
        w for w in twins_words if w[0] != "r"
    ] and ends == twins_ends:
        return "same words and ends", (stretches, tagged)
    return "ends differ", (stretches, tagged)


def main(names):
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp()
    folder = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
    rng = random.Random(0)
    talks = [make_conversation(rng) for _ in range(24)]
    total = Counter()
    for path in sorted(folder.glob("*.jinja")):
        if not names or path.stem in names:
            counts, examples = check(path, talks)
            total += counts
            print(path.stem, dict(counts), flush=True)
            for outcome, example in examples.items() if names else ():
                if example:
                    print(f"  {outcome}: {example}")
    print("all", dict(total))
    return int(any(outcome.isupper() for outcome in total))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
