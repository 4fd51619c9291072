"""A tokenizer as plain data, so that every worker and every later reader gets the same one."""

import hashlib
import json
from typing import Any

import msgspec


class Token(msgspec.Struct, frozen=True):
    text: str
    id: int


class FrozenTokenizer(msgspec.Struct, frozen=True):
    """`definition` is a `tokenizer.json`. Its reference is the `tokenizers` library.

    With a `pattern`, the reference is tiktoken. With a `sentencepiece` model, it is that library.
    """

    name: str
    definition: bytes
    sha256: str
    vocab_size: int  # the largest id plus one
    special: dict[str, Token]  # by role: bos, eos, pad, unk
    adds_bos: bool = False
    pattern: str | None = None
    commit: str | None = None
    chat_template: str | dict[str, str] | None = None  # one, or several by name
    keeps_special: bool = False  # text that spells a special token becomes that token
    sentencepiece: bytes | None = None
    lacks: dict[str, str] = {}  # what configs name but give no id, by role: bos, eos, pad, other
    settings: dict[str, Any] = {}  # the rest of its config: further roles, lengths and sides

    def __hash__(self) -> int:
        return hash((self.sha256, self.keeps_special))

    def __repr__(self) -> str:
        return f"FrozenTokenizer({self.name!r}, sha256={self.sha256[:12]})"

    @property
    def identity(self) -> list[object]:
        """All that decides this tokenizer's ids."""
        model = self.sentencepiece and hashlib.sha256(self.sentencepiece).hexdigest()
        return [self.sha256, self.pattern, self.special, self.keeps_special, model]

    def describe(self) -> dict[str, object]:
        return {"name": self.name, "sha256": self.sha256, "vocab_size": self.vocab_size}

    def lack(self, role: str) -> str:
        """A sentence on a token that the tokenizer `lacks`."""
        return (
            f"The config files of {self.name} name the token {self.lacks[role]!r}, which its "
            "vocabulary lacks. Give its id in added_tokens_decoder of tokenizer_config.json."
        )

    def files(self) -> dict[str, bytes]:
        """A folder that both tokenbeam and `AutoTokenizer` load."""
        settings = {f"{role}_token": token.text for role, token in self.special.items()}
        settings = dict(sorted((settings | self.settings).items()))
        tokens = {key: text for key, text in settings.items() if key.endswith("_token") and text}
        # Any other class would have transformers rebuild parts of the definition.
        config: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast", **settings}
        if isinstance(self.chat_template, dict):
            config["chat_template"] = [
                {"name": name, "template": text} for name, text in self.chat_template.items()
            ]
        elif self.chat_template:
            config["chat_template"] = self.chat_template
        config["tokenbeam"] = {"adds_bos": self.adds_bos, "tiktoken_pattern": self.pattern}
        if self.lacks:
            config["tokenbeam"]["lacks"] = self.lacks
        model = {}
        if self.sentencepiece:
            config["tokenbeam"]["sentencepiece"] = True
            model[MODEL_FILE] = self.sentencepiece
        return {
            **model,
            "tokenizer.json": self.definition,
            "tokenizer_config.json": json.dumps(config, indent=2).encode(),
            "special_tokens_map.json": json.dumps(tokens, indent=2).encode(),
        }


FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
MODEL_FILE = "tokenizer.model"  # beside them, for a SentencePiece model


class _Unknown(msgspec.Struct):
    unk_id: int | None = None
    unk_token: str | None = None


class _Outline(msgspec.Struct):
    model: _Unknown


def freeze(name: str, files: dict[str, bytes], commit: str | None = None) -> FrozenTokenizer:
    """Reads a model's `tokenizer.json` and whichever of its config files there are."""
    from tokenbeam.tokenizer.configs import Configs, with_tokens
    from tokenbeam.tokenizer.settings import chat_template, settings_of

    configs = Configs(files)
    ours = configs.ours
    if ours.get("sentencepiece") and MODEL_FILE not in files:
        raise ValueError(f"its {MODEL_FILE} is missing.")
    definition, tokenizer = with_tokens(files["tokenizer.json"], configs.added_tokens())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # Around a word, the template's own tokens show on which side they go.
    probe = tokenizer.encode("a")
    added = [id if mask else None for id, mask in zip(probe.ids, probe.special_tokens_mask)]
    template = {"bos": added[0], "eos": added[-1]} if added else {}

    special, lacks = {}, dict(ours.get("lacks", {}))
    for role in ("bos", "eos", "pad"):
        named = configs.text_of(role) or lacks.get(role)
        if named:  # no other token stands in for it
            candidates = [tokenizer.token_to_id(named)]
        else:
            candidates = [configs.id_of(role), template.get(role)]
        if role == "bos":  # what the model was trained to see first
            candidates.insert(0, template.get(role))
        for id in candidates:
            if id is not None and (text := tokenizer.id_to_token(id)) is not None:
                special[role] = Token(text, id)
                break
        if named and role not in special:
            lacks[role] = named
    for text in configs.other_special():
        if tokenizer.token_to_id(text) is None:
            lacks.setdefault("other", text)

    # Configs often name an unknown token that the model never gives.
    unknown = msgspec.json.decode(definition.decode("utf-8-sig"), type=_Outline).model
    id = unknown.unk_id if unknown.unk_token is None else tokenizer.token_to_id(unknown.unk_token)
    if id is not None:
        special["unk"] = Token(str(tokenizer.id_to_token(id)), id)

    added_texts = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    around = {role: special[role].text for role in special if template.get(role) is not None}
    return FrozenTokenizer(
        name,
        definition,
        hashlib.sha256(definition).hexdigest(),
        max(tokenizer.get_vocab().values()) + 1,
        special,
        adds_bos=ours.get("adds_bos", template.get("bos") is not None),
        pattern=ours.get("tiktoken_pattern"),
        commit=commit,
        chat_template=chat_template(files, configs),
        sentencepiece=files[MODEL_FILE] if ours.get("sentencepiece") else None,
        lacks=lacks,
        settings=settings_of(configs, added_texts, around),
    )
