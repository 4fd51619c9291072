"""Checks that are too long for the tests: many kills, a tenfold corpus, and very many documents."""

import argparse
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from benchmarks.cases import GPT2, tokenize_case
from benchmarks.inputs import MB, ROOT, Inputs, files_of
from benchmarks.measure import ENVIRONMENT, OUT, TOKENBEAM, compare, run


def _contents(folder: Path) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in files_of(folder)}


def kills(inputs: Inputs, count: int = 200) -> None:
    """Kills the job at random moments, and runs it again until it ends by itself."""
    chance, done, jobs, source = random.Random(0), 0, 0, inputs.sample(100 * MB)
    while done < count:
        format = ("npy", "nanogpt", "megatron")[jobs % 3]
        words = ["tokenize", source, "--tokenizer", GPT2, "--format", format, "--json"]
        words += [
            "--val-fraction",
            0.01,
            "--output",
            OUT,
            *["--num-shards", 8] * (format != "nanogpt"),
        ]
        command = list(map(str, [TOKENBEAM, *words]))
        seconds, expected = run(command).seconds, _contents(OUT)
        for _ in range(5):
            shutil.rmtree(OUT)
            while True:
                workers = ["--workers", str(chance.randint(1, 4))]
                job = subprocess.Popen(
                    command + workers,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=ENVIRONMENT,
                    start_new_session=True,
                )
                with contextlib.suppress(subprocess.TimeoutExpired):
                    job.wait(chance.uniform(0.35, 1) * seconds)
                    break
                os.killpg(job.pid, signal.SIGKILL)
                job.wait()
                done += 1
            if job.returncode or _contents(OUT) != expected:
                sys.exit(f"After {done} kills, the job failed or its output differs: see {OUT}.")
        jobs += 1
    print(f"{done} kills in {5 * jobs} jobs, and every file was the same as without them.")


def tenfold(inputs: Inputs) -> None:
    """Hard links stand for more text, so the tokenizer's cache is flattered but memory is not."""
    text, folder = inputs.even(), ROOT / "tenfold"
    shutil.rmtree(folder, ignore_errors=True)
    for n in range(10):
        shutil.copytree(text, folder / str(n), copy_function=os.link)
    packed = inputs.one_file(inputs.saved_as("jsonl.gz", text))
    tenth = inputs.sample(100 * MB)
    cases = [
        tokenize_case("the corpus", text),
        tokenize_case("ten times the corpus", folder),
        tokenize_case(
            "a tenth in one .gz file",
            tenth,
            source=inputs.one_file(inputs.saved_as("jsonl.gz", tenth)),
        ),
        tokenize_case("all in one .gz file", text, source=packed),
        tokenize_case("documents of 50 characters", inputs.short_documents(50)),
    ]
    for case in cases:
        case.is_slow = True
    compare("Memory at scale", cases, 0)
    documents = sum(file.read_bytes().count(b"\n") for file in files_of(cases[-1].text))
    print(f"\nThe last has {documents:,} documents.")


def duplicates(inputs: Inputs, count: int = 1_000_000) -> None:
    """With --dedup near, neither ten times the documents nor copies of one page may cost more.

    Parts and tasks grow until they reach their fixed sizes, so memory may rise a little.
    """
    pages = {
        f"{count * 10:,} different pages": inputs.pages(count * 10, count * 10),
        f"{count:,} different pages": inputs.pages(count, count),
        f"{count:,} copies of one page": inputs.pages(count, 1),
    }
    runs = []
    for name, text in pages.items():
        runs.append(
            one := run(tokenize_case(name, text, "--dedup", "near").command, watch_memory=True)
        )
        print(f"{name}: {one.cpu_seconds:.1f} s of CPU, {one.memory / 1e9:.2f} GB", flush=True)
    many, different, copies = runs
    if many.memory > 1.5 * different.memory:
        sys.exit("Memory grew with the number of documents.")
    if copies.cpu_seconds > 1.1 * different.cpu_seconds or copies.memory > 1.1 * different.memory:
        sys.exit("Copies cost more than different pages.")


def main() -> None:
    checks = {"kills": kills, "tenfold": tenfold, "duplicates": duplicates}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a folder of .jsonl files; if empty, the installed packages")
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    args = parser.parse_args()
    inputs = Inputs(args.corpus)
    for name in args.only:
        checks[name](inputs)


if __name__ == "__main__":
    main()
