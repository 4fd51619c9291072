"""The libraries that define the right ids: `tokenizers`, `sentencepiece` and tiktoken."""

import functools
import uuid
from collections.abc import Callable
from typing import Any

import msgspec
from tokenizers import Tokenizer

from tokenbeam.core.ragged import Ragged
from tokenbeam.errors import UsageError
from tokenbeam.tokenizer import tiktoken_ranks
from tokenbeam.tokenizer.frozen import FrozenTokenizer

_HIDDEN = "\U0010ffff"


class _Outline(msgspec.Struct):
    """The small parts of a `tokenizer.json`, and its model still as text."""

    model: msgspec.Raw
    added_tokens: list[dict[str, Any]] = []
    normalizer: dict[str, Any] | None = None
    pre_tokenizer: dict[str, Any] | None = None


def _outline(frozen: FrozenTokenizer) -> _Outline:
    return msgspec.json.decode(frozen.definition.removeprefix(b"\xef\xbb\xbf"), type=_Outline)


def added_tokens(frozen: FrozenTokenizer) -> list[dict[str, Any]]:
    return _outline(frozen).added_tokens


def _special(frozen: FrozenTokenizer, added_tokens: list[dict[str, Any]]) -> set[str]:
    """BOS and EOS are special even where the definition does not flag them."""
    markers = {token.text for role, token in frozen.special.items() if role in ("bos", "eos")}
    return markers | {token["content"] for token in added_tokens if token["special"]}


def special_texts(frozen: FrozenTokenizer) -> list[str]:
    """The spellings of the special tokens, sorted. It does not load the vocabulary."""
    return sorted(_special(frozen, added_tokens(frozen)))


def _unspellable() -> str:
    return f"{_HIDDEN}{uuid.uuid4().hex}"


class Definition:
    """A `tokenizer.json` cut down to what makes ids: no template, truncation or padding."""

    def __init__(self, frozen: FrozenTokenizer) -> None:
        if frozen.keeps_special and "other" in frozen.lacks:
            raise UsageError(frozen.lack("other"))
        outline = _outline(frozen)
        self.added_tokens = outline.added_tokens
        self._mark = ""  # see match_after_prefix
        self.normalizer, self.pre_tokenizer = outline.normalizer, outline.pre_tokenizer
        self.model: dict[str, Any] = {}
        self.model.update(msgspec.json.decode(outline.model, type=dict[str, msgspec.Raw]))
        self.kind = "BPE" if "merges" in self.model else "Unigram"
        if "merges" not in self.model and bytes(self.model["vocab"])[:1] == b"{":
            self.kind = "WordPiece"
        if self.kind == "BPE":
            self.model["type"], self.model["dropout"] = "BPE", None
        # The tokens that text cannot spell. Those that it can are ordinary added tokens.
        self.special = set() if frozen.keeps_special else _special(frozen, self.added_tokens)
        for token in self.added_tokens:
            token["special"] = token["content"] in self.special

    @property
    def ordinary_tokens(self) -> list[dict[str, Any]]:
        """The added tokens that text can spell, as it spells them."""
        return [
            token | {"content": token["content"].removeprefix(self._mark)}
            for token in self.added_tokens
            if not token["special"]
        ]

    def plain_model(self) -> dict[str, Any]:
        """The model with none of its parts left as text."""
        if not any(isinstance(part, msgspec.Raw) for part in self.model.values()):
            return dict(self.model)
        return dict(msgspec.json.decode(msgspec.json.encode(self.model)))

    @staticmethod
    def is_hidden(piece: str) -> bool:
        return piece.startswith(_HIDDEN)

    def pieces(self) -> dict[str, int]:
        """The model's own tokens, with their ids."""
        vocab = self.plain_model()["vocab"]
        return {p: id for id, (p, _) in enumerate(vocab)} if self.kind == "Unigram" else dict(vocab)

    def text(self) -> str:
        parts = ("added_tokens", "normalizer", "pre_tokenizer", "model")
        return msgspec.json.encode({part: getattr(self, part) for part in parts}).decode()

    def hide(self, pieces: set[str]) -> None:
        """Renames vocabulary entries to strings that no text holds. Every id stays as it is."""
        self._rename({piece: _unspellable() for piece in pieces})

    def match_after_prefix(self, symbols: set[str]) -> None:
        """Has these added tokens matched in the normalized text, as SentencePiece does.

        The text after one then gets no leading space of its own. Such a token is itself normalized
        before it is looked for, so each gets a mark, with which its own leading space is removed.
        """
        mark = self._mark = _unspellable()
        for token in self.added_tokens:
            token["normalized"] = token["content"] in symbols
        self._rename({symbol: mark + symbol for symbol in symbols})
        removals = [
            {"type": "Replace", "pattern": {"String": text}, "content": ""}
            for text in (f"▁{mark}", mark)
        ]
        steps = self.normalizer["normalizers"] if self.normalizer else []
        self.normalizer = {"type": "Sequence", "normalizers": [*steps, *removals]}

    def _rename(self, names: dict[str, str]) -> None:
        pieces = set(names)
        model = self.model = self.plain_model()
        if self.kind == "Unigram":
            model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
        else:
            model["vocab"] = {names.get(piece, piece): id for piece, id in model["vocab"].items()}
            model["unk_token"] = names.get(model.get("unk_token") or "", model.get("unk_token"))
        if self.kind == "BPE":
            pairs = (
                merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]
            )
            prefix = model.get("continuing_subword_prefix") or ""
            model["merges"] = [
                (a, b) for a, b in pairs if pieces.isdisjoint((a, b, a + b[len(prefix) :]))
            ]
        for token in self.added_tokens:
            token["content"] = names.get(token["content"], token["content"])


def load(definition: Definition) -> Tokenizer:
    tokenizer = Tokenizer.from_str(definition.text())
    tokenizer.encode_special_tokens = True
    return tokenizer


class Reference:
    """Text that spells a special token stays text, unless the tokenizer `keeps_special`."""

    def __init__(self, frozen: FrozenTokenizer) -> None:
        self.definition = Definition(frozen)
        self.name = "tokenizers"
        self._encode_one: Callable[[str], list[int]]  # for sentencepiece and tiktoken
        if frozen.sentencepiece:
            self._use_sentencepiece(frozen.sentencepiece)
            return
        if frozen.pattern:
            self.name = "tiktoken"
            encoding = tiktoken_ranks.to_encoding(frozen.definition, frozen.pattern)
            self._encode_one = encoding.encode_ordinary
            if frozen.keeps_special:
                self._encode_one = functools.partial(encoding.encode, allowed_special="all")
            return
        special = self.definition.special
        if self.definition.kind == "Unigram":  # which matches them whatever the flags
            self.definition.hide(special)
            self._tokenizer = load(self.definition)
            return
        self._tokenizer = load(self.definition)
        if matched := {piece for piece in special if self._matches(piece)}:
            self.definition.hide(matched)
            self._tokenizer = load(self.definition)

    def _use_sentencepiece(self, model: bytes) -> None:
        from tokenbeam.tokenizer.sentencepiece_models import SentencePiece

        definition = self.definition
        library = SentencePiece(model, definition.special, definition.ordinary_tokens)
        self.name, self._encode_one = "sentencepiece", library.encode
        if not library.fits_definition:
            definition.kind = "SentencePiece"  # a kind that no other engine takes
        elif library.symbols:
            definition.match_after_prefix(library.symbols)

    def _matches(self, piece: str) -> bool:
        """Whether the model itself makes a special token out of its spelling."""
        id = self._tokenizer.token_to_id(piece)
        return id in self.encode([piece, f"a {piece} a", f"a{piece}a"]).values

    def normalize(self, text: str) -> str:
        normalizer = self._tokenizer.normalizer
        return str(normalizer.normalize_str(text)) if normalizer else text

    def pieces(self, text: str) -> list[str]:
        """What `model` gets of a text, for a tokenizer that has a pre-tokenizer."""
        found = self._tokenizer.pre_tokenizer.pre_tokenize_str(self.normalize(text))
        return [piece for piece, _ in found]

    @property
    def model(self) -> Any:
        return self._tokenizer.model

    def encode(self, texts: list[str]) -> Ragged:
        if self.name != "tokenizers":
            return Ragged.of([self._encode_one(text) for text in texts])
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return Ragged.of([encoding.ids for encoding in encodings])


@functools.lru_cache(4)
def vocabulary(frozen: FrozenTokenizer) -> Tokenizer:
    """The tokenizer as its authors saved it, for decoding and for looking tokens up."""
    return Tokenizer.from_str(frozen.definition.decode("utf-8-sig"))


def covering(first: FrozenTokenizer, second: FrozenTokenizer) -> FrozenTokenizer | None:
    """The one of two tokenizers that gives every id of the other the same token, if either does.

    Of two with the same table, it is the first, unless only the second has a SentencePiece model.
    """
    if first.sha256 == second.sha256:
        return first
    narrow, wide = sorted((second, first), key=lambda t: (t.vocab_size, bool(t.sentencepiece)))
    is_covered = vocabulary(narrow).get_vocab().items() <= vocabulary(wide).get_vocab().items()
    return wide if is_covered else None
