"""SentencePiece models, for which the `sentencepiece` library is the reference.

Each gets a `tokenizer.json` with the same ids, for decoding and for looking tokens up. For the kind
that Llama 2 and Mistral use, that definition also encodes as the library does, so fast engines can
run it.
"""

import re
from base64 import b64encode
from collections import Counter
from typing import Any

import msgspec
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers import AddedToken, Tokenizer, models

from tokenbeam.tokenizer.configs import Configs, added_token
from tokenbeam.tokenizer.tiktoken_ranks import last_merge

# The library's own numbers, for types of piece and of model.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED = 1, 2, 3, 4, 5
_BPE = 2
_SPACE = "▁"
# Classes of tokenizer and types of model that use a model file as it is. Others shift its ids, as
# XLM-R's does, or change the text first, as ALBERT's does.
_PLAIN_FAMILY = re.compile(
    r"((code_?)?llama|mi[sx]tral|gemma\w*|u?m?t5|pretrained)(tokenizer(fast)?)?|tokenizersbackend",
    re.IGNORECASE,
)


def _parse(data: bytes) -> Any:
    return sentencepiece_model_pb2.ModelProto.FromString(data)  # type: ignore[attr-defined]


def is_model(data: bytes) -> bool:
    try:
        return bool(_parse(data).pieces)
    except DecodeError:
        return False


def _scores(model: Any, type: int) -> dict[str, float]:
    return {piece.piece: piece.score for piece in model.pieces if piece.type == type}


def _replace(text: str, content: str, kind: str = "String") -> dict[str, Any]:
    return {"type": "Replace", "pattern": {kind: text}, "content": content}


def _normalizer(spec: Any) -> dict[str, Any]:
    steps: list[dict[str, Any]] = []
    if charsmap := b64encode(spec.precompiled_charsmap).decode():
        steps.append({"type": "Precompiled", "precompiled_charsmap": charsmap})
    if spec.remove_extra_whitespaces:
        steps.append(_replace(r"\A +| +\z|(?<= ) +", "", "Regex"))
    if spec.add_dummy_prefix:
        steps.append({"type": "Prepend", "prepend": _SPACE})
    return {"type": "Sequence", "normalizers": [*steps, _replace(" ", _SPACE)]}


def _decoder(spec: Any) -> dict[str, Any]:
    steps = [_replace(_SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if spec.add_dummy_prefix:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {"type": "Sequence", "decoders": steps}


def _merges(scores: dict[str, float]) -> list[list[str]]:
    """One merge for each piece, the best score first.

    Of equal scores the library takes the leftmost. A run of spaces therefore grows from its start
    for as long as it can, which a list of merges says by putting the longer pieces first.
    """
    rank_of = {score: n for n, score in enumerate(sorted(set(scores.values()), reverse=True))}
    ranks = {piece: rank_of[score] for piece, score in scores.items()}
    in_order = sorted(ranks, key=lambda piece: (ranks[piece], -len(piece)))
    pairs = (last_merge(piece, ranks) for piece in in_order)
    return [pair for pair in pairs if pair and pair[0] in ranks and pair[1] in ranks]


def _vocabulary(model: Any, unk_id: int) -> dict[str, Any]:
    common = {"byte_fallback": model.trainer_spec.byte_fallback}
    if model.trainer_spec.model_type != _BPE:
        vocab = [(piece.piece, piece.score) for piece in model.pieces]
        return {"type": "Unigram", "unk_id": unk_id, "vocab": vocab, **common}
    return {
        "type": "BPE",
        "unk_token": model.pieces[unk_id].piece,
        "fuse_unk": True,
        "vocab": {piece.piece: id for id, piece in enumerate(model.pieces)},
        "merges": _merges(_scores(model, _NORMAL)),
        **common,
    }


def _added_tokens(model: Any, configs: Configs) -> list[dict[str, Any]]:
    special, tokens = configs.special(), {}
    for id, piece in enumerate(model.pieces):
        is_special = piece.type in (_UNKNOWN, _CONTROL) or piece.piece in special
        if is_special or piece.type == _USER_DEFINED:
            tokens[piece.piece] = added_token(id, piece.piece, special=is_special)
    listed = configs.added_tokens()
    if not listed:  # T5's sentinels follow the pieces, numbered backwards
        count = configs.tokenizer.get("extra_ids", 0)
        sentinels = (f"<extra_id_{n}>" for n in reversed(range(count)))
        listed = [
            added_token(id, text, special=True)
            for id, text in enumerate(sentinels, len(model.pieces))
            if text not in tokens
        ]
    tokens |= {token["content"]: token | {"normalized": False} for token in listed}
    return sorted(tokens.values(), key=lambda token: token["id"])


def _template(bos: str, id: int) -> dict[str, Any]:
    """Puts BOS before each text."""
    marker = {"SpecialToken": {"id": bos, "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [marker, first],
        "pair": [marker, first, marker, second],
        "special_tokens": {bos: {"id": bos, "ids": [id], "tokens": [bos]}},
    }


def to_files(data: bytes, configs: Configs) -> dict[str, bytes]:
    """The files to freeze for a model, which take the place of those that `configs` read."""
    if configs.family and not _PLAIN_FAMILY.fullmatch(configs.family):
        raise ValueError(
            f"it has a SentencePiece model for {configs.family}, whose own code may change the "
            "ids or the text. Give the model's tokenizer.json or, to use the SentencePiece model "
            "as it is, copy that file to a folder of its own."
        )
    model, processor = _parse(data), SentencePieceProcessor(model_proto=data)
    added = _added_tokens(model, configs)
    own_ids = {"bos": processor.bos_id(), "eos": processor.eos_id(), "pad": processor.pad_id()}
    ids = {
        role: own if (id := configs.id_of(role)) is None else id for role, own in own_ids.items()
    }
    definition = {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": _normalizer(model.normalizer_spec),
        "decoder": _decoder(model.normalizer_spec),
        "model": _vocabulary(model, processor.unk_id()),
    }
    named = configs.text_of("bos")
    for token in added:
        is_bos = token["content"] == named if named else token["id"] == ids["bos"]
        if is_bos and configs.tokenizer.get("add_bos_token", True):
            definition["post_processor"] = _template(token["content"], token["id"])
    return {
        "tokenizer.json": msgspec.json.encode(definition),
        "tokenizer.model": data,
        "tokenizer_config.json": msgspec.json.encode(
            configs.tokenizer | {"tokenbeam": {"sentencepiece": True}}
        ),
        "config.json": msgspec.json.encode({f"{role}_token_id": id for role, id in ids.items()}),
    }


def _merges_are_exact(model: Any) -> bool:
    """Whether `_normalizer` and `_merges` say all that the library does with this model."""
    trainer, spec, scores = model.trainer_spec, model.normalizer_spec, _scores(model, _NORMAL)
    joined = {piece: score for piece, score in scores.items() if len(piece) > 1}
    counts = Counter(joined.values())
    tied = {piece for piece, score in joined.items() if counts[score] > 1}
    runs = {piece for piece in joined if not piece.strip(_SPACE)}
    return bool(
        trainer.model_type == _BPE
        and trainer.byte_fallback
        and not trainer.treat_whitespace_as_suffix
        and spec.escape_whitespaces
        and not spec.precompiled_charsmap
        and not spec.remove_extra_whitespaces
        and not _scores(model, _UNUSED)
        and all(len(piece) > 1 for piece in _scores(model, _CONTROL))
        and not any(" " in piece for piece in _scores(model, _USER_DEFINED))
        and set("".join(joined)) <= scores.keys()
        and (not tied or (tied == runs and len({joined[run] for run in runs}) == 1))
    )


class SentencePiece:
    """The library, on each stretch of text between the added tokens that it does not know.

    Args:
        data: The model file.
        special: The tokens that text must not spell.
        ordinary: The added tokens that text can spell.
    """

    def __init__(self, data: bytes, special: set[str], ordinary: list[dict[str, Any]]) -> None:
        model = _parse(data)
        disturbs_merges = not special.isdisjoint(_scores(model, _NORMAL))
        for piece in model.pieces:
            if piece.type in (_NORMAL, _USER_DEFINED) and piece.piece in special:
                piece.type = _CONTROL
        self.fits_definition = not disturbs_merges and _merges_are_exact(model)
        self.symbols = set(_scores(model, _USER_DEFINED))  # which the library matches itself
        self._processor = SentencePieceProcessor(model_proto=model.SerializeToString())

        # A tokenizer with no vocabulary finds the added tokens, and gives id 0 to what is between.
        others = [token for token in ordinary if token["content"] not in self.symbols]
        self._ids = {n: token["id"] for n, token in enumerate(others, 1)}
        self._finder = Tokenizer(models.WordLevel({"": 0}, unk_token=""))
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        self._finder.add_tokens(
            [AddedToken(t["content"], **{flag: t[flag] for flag in flags}) for t in others]
        )
        self._texts = [token["content"] for token in others]

    def encode(self, text: str) -> list[int]:
        if not any(token in text for token in self._texts):
            return list(self._processor.encode(text))
        found = self._finder.encode(text)
        ids: list[int] = []
        for n, (start, stop) in zip(found.ids, found.offsets):
            ids += [self._ids[n]] if n else self._processor.encode(text[start:stop])
        return ids
