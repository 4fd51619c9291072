"""What a tokenizer has that decides no id, but that trainers expect in the saved folder."""

from typing import Any

from tokenbeam.tokenizer.configs import Configs

TEMPLATE_FILE, TEMPLATE_FOLDER = "chat_template.jinja", "additional_chat_templates"
# Others, such as `add_prefix_space`, would have transformers rebuild parts of the definition.
_KEPT = (
    "padding_side",
    "truncation_side",
    "model_input_names",
    "clean_up_tokenization_spaces",
    "response_schema",
    "response_template",
)
# Older configs leave these roles to the defaults of their class in transformers.
_USUAL_SPELLINGS = {
    "mask": ("[MASK]", "<mask>"),
    "sep": ("[SEP]", "<sep>"),
    "cls": ("[CLS]", "<cls>"),
    "unk": ("[UNK]", "<unk>"),
}


def chat_template(files: dict[str, bytes], configs: Configs) -> str | dict[str, str] | None:
    """One template, or several by name. As in transformers, files win over the config."""
    templates = {
        name.removeprefix(f"{TEMPLATE_FOLDER}/").removesuffix(".jinja"): data.decode()
        for name, data in sorted(files.items())
        if name.startswith(f"{TEMPLATE_FOLDER}/")
    }
    if TEMPLATE_FILE in files:
        default = files[TEMPLATE_FILE].decode()
        return {"default": default} | templates if templates else default
    listed = configs.tokenizer.get("chat_template")
    if isinstance(listed, list):
        listed = {entry["name"]: entry["template"] for entry in listed}
    return templates or listed or None


def _roles(configs: Configs, added: set[str], around: dict[str, str]) -> dict[str, str | None]:
    usual = {
        role: text for role, texts in _USUAL_SPELLINGS.items() for text in texts if text in added
    }
    if "mask" in usual and around.keys() == {"bos", "eos"}:  # as RoBERTa, with <s> and </s>
        usual = {"cls": around["bos"], "sep": around["eos"]} | usual
    if configs.family in ("gpt2", "GPT2Tokenizer", "GPT2TokenizerFast"):
        usual["unk"] = "<|endoftext|>"
    return {**usual, **configs.roles()}


def settings_of(configs: Configs, added: set[str], around: dict[str, str]) -> dict[str, Any]:
    """Entries for `tokenizer_config.json`, but for BOS, EOS and padding.

    Args:
        configs: The tokenizer's config files.
        added: Its added tokens. No other gets a role: transformers would add it, and change ids.
        around: The `bos` and `eos` that its template puts around a text.
    """
    settings = {key: configs.tokenizer[key] for key in _KEPT if key in configs.tokenizer}
    length = configs.tokenizer.get("model_max_length")
    if isinstance(length, int | float) and length < 1 << 63:  # 1e30 stands for no limit
        settings["model_max_length"] = length
    for role, text in _roles(configs, added, around).items():
        if role not in ("bos", "eos", "pad") and (text is None or text in added):
            settings[f"{role}_token"] = text
    if others := [text for text in dict.fromkeys(configs.other_special()) if text in added]:
        settings["additional_special_tokens"] = others
    return dict(sorted(settings.items()))
