"""Reads a corpus once, and shows how densely each tokenizer encodes it.

python examples/compare_tokenizers.py examples/sample.jsonl openai-community/gpt2 \
    google-t5/t5-small
"""

import argparse

import apache_beam as beam

from tokenbeam.transforms import Counts, CountTokens, LocalRunner, ReadDocuments, Tokenize


def show(counts: Counts, name: str) -> None:
    total = counts.total
    print(f"{name}: {total.tokens} tokens, {total.bytes / total.tokens:.2f} bytes a token")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("tokenizers", nargs=2)
    args, beam_args = parser.parse_known_args()

    runner = None if beam_args else LocalRunner()  # pass --runner for another
    with beam.Pipeline(runner, argv=beam_args) as pipeline:
        documents = pipeline | ReadDocuments(args.input)
        for n, name in enumerate(args.tokenizers):
            (
                documents
                | f"Tokenize{n}" >> Tokenize(name)
                | f"Count{n}" >> CountTokens(markers="none")
                | f"Show{n}" >> beam.Map(show, name)
            )
