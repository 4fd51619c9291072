"""Drops short documents, and writes the rest as shuffled shards.

python examples/filter_and_write.py examples/sample.jsonl out --runner FnApiRunner
"""

import argparse

import apache_beam as beam

from tokenbeam.transforms import ReadDocuments, Tokenize, ToRecords, WriteTokenShards

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--min-words", type=int, default=20)
    args, beam_args = parser.parse_known_args()

    with beam.Pipeline(argv=beam_args) as pipeline:
        (
            pipeline
            | ReadDocuments(args.input)
            | ToRecords()
            | beam.Filter(lambda record, n: len(record["text"].split()) >= n, args.min_words)
            | Tokenize(args.tokenizer)
            | WriteTokenShards(args.output)
            | beam.Map(lambda manifest: print(manifest.splits["train"].documents, "documents"))
        )
