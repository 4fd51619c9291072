"""Counts tokens for each value of the records' `language` field.

python examples/count_by_language.py examples/sample.jsonl
"""

import argparse

import apache_beam as beam

from tokenbeam.transforms import Counts, CountTokens, LocalRunner, ReadDocuments, Tokenize


def show(counts: Counts) -> None:
    for language, totals in sorted(counts.keys.items()):
        print(f"{language!r}: {totals.documents} documents, {totals.text_tokens} tokens")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    args, beam_args = parser.parse_known_args()

    runner = None if beam_args else LocalRunner()  # pass --runner for another
    with beam.Pipeline(runner, argv=beam_args) as pipeline:
        (
            pipeline
            | ReadDocuments(args.input, keep_fields=["language"])
            | Tokenize(args.tokenizer)
            | CountTokens(by="language")
            | beam.Map(show)
        )
