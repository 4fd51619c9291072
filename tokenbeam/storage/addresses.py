"""What an address says about its store, without loading that store's client."""


def on_hub(uri: str) -> bool:
    return uri.startswith("hf://")
