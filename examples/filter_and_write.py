"""Drops short documents, and writes the rest as shuffled shards.

python examples/filter_and_write.py examples/sample.jsonl out
"""

import argparse

import apache_beam as beam

from tokenbeam.transforms import (
    FilterDocuments,
    LocalRunner,
    ReadDocuments,
    Tokenize,
    WriteTokenShards,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--min-words", type=int, default=20)
    args, beam_args = parser.parse_known_args()
    min_words = args.min_words

    runner = None if beam_args else LocalRunner()  # pass --runner for another
    with beam.Pipeline(runner, argv=beam_args) as pipeline:
        (
            pipeline
            | ReadDocuments(args.input)
            | FilterDocuments(lambda record: len(record["text"].split()) >= min_words, "short")
            | Tokenize(args.tokenizer)
            | WriteTokenShards(args.output)
            | beam.Map(lambda manifest: print(manifest.splits["train"].documents, "documents"))
        )
