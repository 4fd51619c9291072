"""The tokens that go before and after each document, and the one that pads rows."""

import msgspec

from tokenbeam.core.markers import marker_counts, resolve_mode
from tokenbeam.errors import UsageError, listed
from tokenbeam.tokenizer.frozen import FrozenTokenizer, Token
from tokenbeam.tokenizer.reference import vocabulary

CHAT_ENDS = {"<|im_end|>", "<|eot_id|>", "<|eot|>", "<end_of_turn>", "<|end|>", "<|return|>"}


class Markers(msgspec.Struct, frozen=True):
    """`mode` says which of the two tokens are written: `bos`, `eos`, `both` or `none`."""

    mode: str
    bos: Token | None = None
    eos: Token | None = None

    @property
    def before(self) -> list[int]:
        return [self.bos.id] if self.bos and marker_counts(self.mode).before else []

    @property
    def after(self) -> list[int]:
        return [self.eos.id] if self.eos and marker_counts(self.mode).after else []

    @property
    def count(self) -> int:
        return len(self.before) + len(self.after)

    def notes(self) -> list[str]:
        if self.eos and self.after and self.eos.text in CHAT_ENDS:
            return [
                f"EOS is {self.eos.text}, which ends a chat turn. For pretraining, name the "
                "end-of-text token with --eos-token."
            ]
        return []


def find_token(tokenizer: FrozenTokenizer, choice: str | int, option: str) -> Token:
    """The token that an option names. Digits are an id, even where a token is spelled so."""
    tokens, text = vocabulary(tokenizer), str(choice)
    if text.isascii() and text.isdecimal():
        number = int(text)
        if number < tokenizer.vocab_size and (found := tokens.id_to_token(number)) is not None:
            return Token(found, number)
    elif isinstance(choice, str) and (id := tokens.token_to_id(text)) is not None:
        return Token(text, id)
    raise UsageError(
        f"{option} {choice} is not a token of {tokenizer.name}. {_candidates(tokenizer)}"
    )


def _candidates(tokenizer: FrozenTokenizer) -> str:
    added = sorted(vocabulary(tokenizer).get_added_tokens_decoder().items())
    return (
        f"Its special tokens are: {listed(token.content for _, token in added if token.special)}."
    )


def choose_markers(
    tokenizer: FrozenTokenizer,
    mode: str = "auto",
    bos_token: str | int | None = None,
    eos_token: str | int | None = None,
) -> Markers:
    bos, eos = tokenizer.special.get("bos"), tokenizer.special.get("eos")
    if eos_token is not None:
        eos = find_token(tokenizer, eos_token, "--eos-token")
    if bos_token is not None:
        bos = find_token(tokenizer, bos_token, "--bos-token")
    mode = resolve_mode(mode, template_adds_bos=tokenizer.adds_bos, bos_token=bos_token)
    wanted = marker_counts(mode)
    for role, token, count in (("bos", bos, wanted.before), ("eos", eos, wanted.after)):
        if count and token is None and role in tokenizer.lacks:
            raise UsageError(f"{tokenizer.lack(role)} Or choose another with --{role}-token.")
    markers = Markers(mode, bos or eos, eos)  # without a BOS of its own, EOS serves as one
    if markers.count < wanted.total:
        option = "--bos-token" if mode == "bos" else "--eos-token"
        raise UsageError(
            f"{tokenizer.name} names no token to separate documents. Choose one with {option}, "
            f"or write none with --markers none. {_candidates(tokenizer)}"
        )
    return markers
