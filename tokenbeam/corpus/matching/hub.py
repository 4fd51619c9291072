"""Finds the files of a dataset on the Hugging Face Hub."""

import re
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import RevisionNotFoundError

from tokenbeam import storage
from tokenbeam.corpus.matching.cards import Splits, choose_config
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.storage.hub import ask_hub
from tokenbeam.storage.hub_token import token

_ADDRESS = re.compile(r"hf://datasets/([\w.-]+(?:/[\w.-]+)?)(?:@([^/]+))?(?:/(.+))?")
_CONVERSION = "refs/convert/parquet"


def _commit(repo: str, revision: str, commits: dict[str, str]) -> str:
    key = f"{repo}@{revision}"
    if key not in commits:
        api = HfApi(token=token())
        info = ask_hub(f"The dataset {repo}", lambda: api.dataset_info(repo, revision=revision))
        commits[key] = str(info.sha)
    return commits[key]


def pin(address: str, revision: str | None, commits: dict[str, str]) -> tuple[str, str]:
    """A dataset's root at one commit, and the path that the address names within it.

    `commits` holds revisions that are already pinned, and gains those that are pinned here.
    """
    match = _ADDRESS.fullmatch(address)
    if match is None:
        raise UsageError(f"{address} is not of the form hf://datasets/ORG/NAME.")
    repo = match[1]
    commit = _commit(repo, match[2] or revision or "main", commits)
    return f"hf://datasets/{repo}@{commit}", match[3] or ""


def script_of(root: str) -> str:
    """The name that a loading script would have."""
    return root.partition("@")[0].rpartition("/")[2] + ".py"


def conversion(
    root: str, config: str | None, commits: dict[str, str]
) -> tuple[str, Splits, dict[str, storage.File]]:
    """The config, splits and files of the Hub's Parquet copy of a scripted dataset."""
    repo, _, commit = root.removeprefix("hf://datasets/").partition("@")
    problem = f"{repo} has only a loading script, which tokenbeam does not run, and the Hub"
    if commit != _commit(repo, "main", commits):
        raise TokenbeamError(f"{problem} converts only the main revision to Parquet.")
    try:
        root = f"hf://datasets/{repo}@{_commit(repo, _CONVERSION, commits)}"
    except TokenbeamError as error:
        if not isinstance(error.__cause__, RevisionNotFoundError):
            raise
        raise TokenbeamError(f"{problem} has no Parquet conversion of it.") from error
    files = storage.walk(root)
    configs: dict[str, dict[str, Any]] = {}
    for name in files:
        if shard := re.fullmatch(r"([^/]+)/([^/]+?)(?:-part\d+)?/[^/]+\.parquet", name):
            configs.setdefault(shard[1], {}).setdefault(shard[2], []).append(name)
    if not configs:
        raise TokenbeamError(f"{problem} has no Parquet conversion of it.")
    config = choose_config({name: {} for name in configs}, config, repo)
    if any(split.startswith("partial") for split in configs[config]):
        raise TokenbeamError(f"{problem}'s Parquet conversion holds only its first part.")
    return config, configs[config], files
