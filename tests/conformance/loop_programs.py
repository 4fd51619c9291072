"""What loop.py runs in an environment with PyTorch: `python loop_programs.py PROGRAM ...`."""

import json
import os
import runpy
import socket
import sys
from itertools import islice, pairwise

import numpy as np
import torch


def torchrun(ranks, *words):
    """torchrun's store would listen on every address, so it is given one on loopback to share."""
    from torch.distributed import TCPStore, run

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    shared = {"multi_tenant": True, "master_listen_fd": listener.detach()}
    _store = TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, **shared)
    addresses = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    run.main([f"--nproc-per-node={ranks}", *addresses, __file__, "watch", *words])


def watch(log, script, *words):
    """Runs a script, and logs each batch that its model saw and which logits got a gradient."""
    steps = []

    def after_forward(model, args, batch, output):
        if type(model).__name__ != "LlamaForCausalLM":
            return
        step = {"input_ids": batch["input_ids"].tolist()}
        steps.append(step)
        output.logits.register_hook(lambda grad: step.update(predicts=grad.ne(0).any(-1).tolist()))
        ids, logits = batch["input_ids"].flatten(), output.logits.flatten(0, 1)
        with torch.no_grad():  # no sequence may see another
            for start, stop in pairwise(batch["cu_seq_lens_q"].tolist()):
                alone = model.forward(input_ids=ids[None, start:stop]).logits[0]
                torch.testing.assert_close(logits[start:stop], alone, atol=1e-4, rtol=0)

    torch.nn.modules.module.register_module_forward_hook(after_forward, with_kwargs=True)
    sys.argv = [script, *words]
    runpy.run_path(script, run_name="__main__")
    with open(f"{log}.{os.environ['RANK']}", "w") as file:
        json.dump(steps, file)


def data_loader(folder):
    import tokenbeam

    loader = tokenbeam.open(folder).loader(6, rank=1, world_size=2, seed=1, step=3)
    expected = list(islice(loader, 20))
    for method in ("fork", "spawn"):
        batches = torch.utils.data.DataLoader(
            loader, batch_size=None, num_workers=2, multiprocessing_context=method
        )
        for found, wanted in zip(islice(batches, 20), expected, strict=True):
            assert torch.is_tensor(found["labels"]) and found.keys() == wanted.keys()
            assert all(np.array_equal(found[key], wanted[key]) for key in wanted)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
