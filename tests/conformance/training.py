"""Runs printed recipes on a tiny model: `python training.py JOBS.json` writes each job's results.

This runs in the trainers' environment, which has no tokenbeam. A job has `code`, which trains
`model`, its `vocab_size`, and a path for the `result`. That lists each sequence that the model saw,
with the ids that got a loss, which the gradients show, and -100 for the others.
"""

import json
import sys
from itertools import pairwise
from pathlib import Path

import torch
from transformers import AutoTokenizer, DataCollatorForLanguageModeling, LlamaConfig
from transformers import LlamaForCausalLM as Model


def tiny_model(vocab_size):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    # With one layer, a state that got no loss gets no gradient. Large weights make leaks plain.
    return Model(
        LlamaConfig(vocab_size=vocab_size, num_hidden_layers=1, initializer_range=0.3, **sizes)
    )


class Watcher:
    """Records what a trainer gives a model, and checks that sequences do not see each other."""

    def __init__(self, model):
        self.sequences, self.batch_rows = [], []
        self._body = model.model
        model.register_forward_pre_hook(self._note_labels, with_kwargs=True)
        self._body.register_forward_hook(self._note_states, with_kwargs=True)

    def _note_labels(self, module, args, inputs):
        self._labels = inputs["labels"]

    def _note_states(self, module, args, inputs, output):
        ids, states, labels = inputs["input_ids"], output.last_hidden_state, self._labels
        self.batch_rows.append(len(ids))
        spans = list(self._spans(inputs))
        for row, span in spans:
            with torch.no_grad():  # calling `forward` runs no hook
                alone = self._body.forward(input_ids=ids[row, span][None]).last_hidden_state[0]
            torch.testing.assert_close(states[row, span], alone, atol=1e-3, rtol=1e-3)

        def note_loss(gradient):
            has_loss = gradient.any(-1).roll(1, dims=1)  # a state predicts the next token
            assert sum(has_loss[row, span].sum() for row, span in spans) == has_loss.sum()
            trained = torch.where(has_loss, labels, -100)
            self.sequences += [[ids[at].tolist(), trained[at].tolist()] for at in spans]

        states.register_hook(note_loss)

    @staticmethod
    def _spans(inputs):
        for row, ids in enumerate(inputs["input_ids"]):
            mask, positions = inputs.get("attention_mask"), inputs.get("position_ids")
            length = len(ids) if mask is None else int(mask[row].sum())
            starts = [0] if positions is None else torch.where(positions[row] == 0)[0].tolist()
            yield from ((row, slice(start, stop)) for start, stop in pairwise([*starts, length]))


def train(job):
    model = tiny_model(job["vocab_size"])
    before, watcher = model.lm_head.weight.detach().clone(), Watcher(model)
    exec(job["code"], {"model": model})
    assert model.lm_head.weight.isfinite().all() and not model.lm_head.weight.equal(before)
    return {"sequences": watcher.sequences, "batch_rows": watcher.batch_rows}


def mask(job):
    """Masks rows as cramming does."""
    tokenizer = AutoTokenizer.from_pretrained(job["tokenizer"])
    batch = DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5)(job["rows"])
    roles = [tokenizer.mask_token_id, tokenizer.sep_token_id, tokenizer.cls_token_id]
    return {"roles": roles, **{key: batch[key].tolist() for key in ("input_ids", "labels")}}


if __name__ == "__main__":
    for job in json.loads(Path(sys.argv[1]).read_text()):
        result = train(job) if "code" in job else mask(job)
        Path(job["result"]).write_text(json.dumps(result))
