"""The Flex Template: its metadata, and what its launcher runs.

Google's launcher passes each parameter as `--name=value`, among Beam's own options. The parameters
are the jobs' keywords. `python -m tokenbeam.pipelines.cli.flex` prints the metadata.
"""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from tokenbeam import storage
from tokenbeam.errors import UsageError
from tokenbeam.pipelines import terminal
from tokenbeam.pipelines.cli.arguments import help_of, parse
from tokenbeam.pipelines.cli.main import main
from tokenbeam.pipelines.keywords import Keyword, Paths, keywords_of

_COMMANDS = ("tokenize", "count", "convert", "mix")
_LEFT_OUT = ("beam_args", "dry_run", "quiet", "wait", "workers")


def _keywords() -> dict[str, Keyword]:
    """Where commands word an option differently, the first one's wording holds."""
    found: dict[str, Keyword] = {}
    for command in _COMMANDS:
        for name, keyword in keywords_of(command).items():
            if name not in _LEFT_OUT:
                found.setdefault(name, keyword)
    return found


def _parameter(name: str, help: str, choices: Sequence[str] | None = None) -> dict[str, Any]:
    return {
        "name": name,
        "label": name.replace("_", " ").capitalize(),
        "helpText": help,
        "isOptional": name != "inputs",
        "regexes": [f"^({'|'.join(map(re.escape, choices))})$"] if choices else [],
    }


def metadata() -> dict[str, Any]:
    parameters = [
        _parameter("inputs", "gs:// or hf:// addresses, with spaces between"),
        _parameter("output", "the dataset's gs:// folder, or the file for count's result"),
        _parameter("command", "the job to run (tokenize)", _COMMANDS),
        _parameter("sdk_container_image", "the workers' image (Beam's own)"),
    ]
    for name, keyword in _keywords().items():
        assert keyword.flag
        help, choices = help_of(keyword.flag, "tokenize"), keyword.flag.choices
        if keyword.type is bool:
            help, choices = f"{str(not keyword.is_negative).lower()}: {help}", ("true", "false")
        parameters.append(_parameter(name, help.replace("repeatable", "spaces between"), choices))
    description = "Turn text corpora into shuffled token shards and exact counts."
    return {"name": "tokenbeam", "description": description, "parameters": parameters}


def _places(name: str, value: str) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError as error:
        raise UsageError(f"{name} takes addresses quoted as in a shell: {error}.") from error


def _flags(keyword: Keyword, value: str) -> list[str]:
    if not value:  # a field of the console's form that was left empty
        return []
    if keyword.type is bool:
        if value not in ("true", "false"):
            raise UsageError(f"{keyword.name} is true or false, not {value}.")
        is_default = (value == "true") == keyword.is_negative
        return [] if is_default else [str(keyword.flag_name)]
    values = _places(keyword.name, value) if keyword.type == Paths | None else [value]
    return [f"{keyword.flag_name}={one}" for one in values]


def command_line(words: Sequence[str]) -> list[str]:
    """The launcher's words, as the `tokenbeam` command takes them."""
    command, keywords = "tokenize", _keywords()
    rest: list[str] = []
    for word in words:
        name, _, value = word.removeprefix("--").partition("=")
        if name == "command":
            command = value or command
        elif name == "inputs":
            rest += _places(name, value)
        elif name in keywords:
            rest += _flags(keywords[name], value)
        elif word != "--output=":
            rest.append(word)
    return [command, *rest]


def _stage_idle_job_if_none(beam_args: list[str]) -> None:
    """A launch that leaves no job counts as failed, and a finished dataset needs none."""
    import apache_beam as beam
    from apache_beam.options.pipeline_options import GoogleCloudOptions

    from tokenbeam.pipelines.runners.launch import pipeline_options

    options = pipeline_options([*beam_args, "--num_workers=1", "--max_num_workers=1"])
    job_file = options.view_as(GoogleCloudOptions).template_location
    if job_file and storage.stat(job_file) is None:
        pipeline = beam.Pipeline(options=options)
        pipeline | "NothingToDo" >> beam.Create([None])
        pipeline.run()


def launch(words: Sequence[str]) -> int:
    """Leaves a job at `--template_location` for the service to run. Returns the exit status."""
    try:
        line = command_line(words)
    except UsageError as error:
        terminal.tell(f"tokenbeam: error: {error.message}")
        return 2
    status = main(line)
    if status == 0:
        _stage_idle_job_if_none(parse(line).beam_args)
    return status


if __name__ == "__main__":
    terminal.say_json(metadata())
