"""How well `--dedup near` finds planted copies in a corpus, and what else it removes."""

import argparse
import sys
from collections.abc import Iterator

from benchmarks import planted
from benchmarks.inputs import MB, ROOT, Inputs, files_of, line_of, texts_in
from benchmarks.matrix import GPT2, tokenize_case
from benchmarks.measure import OUT, run


def _collections(inputs: Inputs, size: int) -> Iterator[tuple[str, list[str]]]:
    samples = {kind.stem: inputs.sample(size, kind) for kind in inputs.kinds}
    for name, folder in samples.items():
        yield name, list(texts_in(files_of(folder)))
    prose = samples.get("english") or next(iter(samples.values()))
    words = " ".join(texts_in(files_of(prose))).split()

    def passages(length: int) -> list[str]:
        return [" ".join(words[at : at + length]) for at in range(0, len(words) - length, length)]

    yield "passages of 30 words", passages(30)
    yield "function calls with one preamble", planted.function_calls(words, size // 4000)
    licence, *bodies = passages(3000)
    yield "books that are half licence", planted.books(bodies, licence)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a folder of .jsonl files; if empty, the installed packages")
    parser.add_argument("--megabytes", type=int, default=20, help="of each kind of text")
    parser.add_argument("--tokenizer", default=GPT2)
    args = parser.parse_args()
    print(
        "| | documents | planted pairs at 0.9 or above | found | removed | of them not planted "
        "| least similar partner | least by single words |"
    )
    print("| --- |" + " ---: |" * 7)
    passes, source = True, ROOT / "planted.jsonl"
    for name, originals in _collections(Inputs(args.corpus), args.megabytes * MB):
        texts, pairs = planted.with_copies(originals, 2000)
        source.write_bytes(b"".join(map(line_of, texts)))
        run(tokenize_case(name, source, "--dedup", "near", tokenizer=args.tokenizer).command)
        result = planted.judge(texts, pairs, OUT)
        found = result.found / result.close_pairs
        print(
            f"| {name} | {len(texts):,} | {result.close_pairs:,} | {found:.1%} "
            f"| {result.removed:,} | {result.originals_removed:,} "
            f"| {result.least:.2f} | {result.least_by_words:.2f} |",
            flush=True,
        )
        passes = passes and found >= 0.97 and min(result.least, result.least_by_words) >= 0.6
    if not passes:
        sys.exit("Under 97% of pairs were found, or a partner is less than 0.6 similar.")


if __name__ == "__main__":
    main()
