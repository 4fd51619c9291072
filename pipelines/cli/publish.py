"""The `publish` command."""

import argparse

from tokenbeam import storage
from tokenbeam.pipelines.cli import terminal
from tokenbeam.tools.publish import publish as upload


def publish(args: argparse.Namespace) -> None:
    def progress(done: int, total: int) -> None:
        if not args.quiet:
            terminal.tell(f"Uploading: {done:,} of {total:,} files done")

    url, changed = upload(
        storage.absolute(args.folder), args.repo, args.public, args.overwrite, progress
    )
    if args.json:
        return terminal.say_json({"url": url, "private": not args.public, "uploaded": changed})
    heading = "Published" if changed else "Nothing to do: already published"
    return terminal.say(f"{heading} at {url} ({'public' if args.public else 'private'})")
