"""Has OLMo-core build a dataset of conversations by the recipe that a job prints."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import tokenbeam
from tests import assets
from tests.conformance.talks import ROW, write_chat
from tests.environments import environment_from_pypi
from tests.support import small_tokenizer
from tokenbeam.formats import get_format

# Prints each sequence that attention keeps apart, with the labels that the trainer makes for it.
READ = """
import json
from olmo_core.data.utils import get_labels

built, sequences = dataset.build(), []
built.prepare()
for item in (built[n] for n in range(len(built))):
    batch = {key: item[key][None] for key in ("input_ids", "label_mask")}
    lengths, labels = item["doc_lens"].tolist(), get_labels(batch)[0].roll(1)
    for ids, own in zip(item["input_ids"].split(lengths), labels.split(lengths)):
        if (own != -100).any():
            sequences.append([ids.tolist(), own.tolist()])
print(json.dumps(sequences))
"""


def check(python):
    for options in ([], ["--seq-len", ROW]):
        with (
            tempfile.TemporaryDirectory() as scratch,
            mock.patch.dict(os.environ, XDG_CACHE_HOME=scratch),
        ):
            small_tokenizer.cache_clear()  # it lies in the scratch folder of an earlier check
            out = Path(scratch) / "out"
            expected = write_chat(out, "olmo", *options)
            recipe = get_format("olmo").recipe(tokenbeam.open(out).manifest, str(out))
            words = [python, "-W", "ignore", "-c", "\n".join([*recipe, READ])]
            printed = subprocess.check_output(words, cwd=scratch)
        assert sorted(json.loads(printed.splitlines()[-1])) == sorted(expected)
        print(f"OLMo-core has the labels of {len(expected)} conversations {options}", flush=True)


def main():
    folder = assets.ROOT.parent / "conformance" / "ai2-olmo-core"
    check(environment_from_pypi(folder, ["ai2-olmo-core"]))
