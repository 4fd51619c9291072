"""The commands that check or upload a finished dataset. They start without the other jobs."""

import argparse

import msgspec

from tokenbeam import storage
from tokenbeam.dataset.verify import refuse_damage
from tokenbeam.pipelines import terminal
from tokenbeam.pipelines.cli.arguments import options_of
from tokenbeam.pipelines.terminal import plural


def run_verify(args: argparse.Namespace) -> None:
    from tokenbeam.pipelines import verify

    verified = verify.run(args.folder, options_of(args))
    if args.json:
        terminal.say_json({"ok": not verified.problems} | msgspec.structs.asdict(verified))
    refuse_damage(verified.problems)
    if args.json:
        return
    terminal.say(
        f"{storage.absolute(args.folder)} is whole: {plural(verified.shards, 'shard')}, "
        f"{plural(verified.documents, 'document')}, {plural(verified.tokens, 'token')}."
    )
    if verified.compared_with_source:
        sample = plural(verified.compared_with_source, "document")
        terminal.say(f"A sample of {sample} matches the source, tokenized again.")


def run_publish(args: argparse.Namespace) -> None:
    from tokenbeam.pipelines import publish  # the Hub's client is slow to import

    published = publish.run(args.folder, args.repo, options_of(args))
    if args.json:
        terminal.say_json(published._asdict())
    else:
        heading = "Published" if published.uploaded else "Nothing to do: already published"
        access = "private" if published.private else "public"
        terminal.say(f"{heading} at {published.url} ({access})")
