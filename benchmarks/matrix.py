"""What is timed beside what. Each group gives one or more tables, whose first case is the base."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.cases import GPT2, make_dataset, peer_case, program_case, ranks_file, tokenize_case
from benchmarks.inputs import MB, ROOT, SAVERS, Inputs, installed_text
from benchmarks.loaders import ROW
from benchmarks.measure import OUT, TOKENBEAM, Case, run
from tests import assets
from tests.environments import environment_from_pypi
from tokenbeam.formats import FORMATS

Tables = Iterator[tuple[str, list[Case]]]


def peers(inputs: Inputs) -> Tables:
    text, sample, file = inputs.even(), inputs.sample(200 * MB), GPT2 / "tokenizer.json"
    yield (
        "GPT-2 beside the peers",
        [
            tokenize_case("tokenbeam", text),
            peer_case("gigatoken", file, text),
            peer_case("tiktoken", "r50k_base", text, is_slow=True),
            tokenize_case("tokenbeam", sample),
            peer_case("datatrove", file, sample, is_slow=True),
        ],
    )


def large_vocabularies(inputs: Inputs) -> Tables:
    text, llama = inputs.even(), assets.ROOT / "llama3"
    for name, ours, ranks, encoding in (
        ("Llama 3", llama, llama / "tokenizer.json", assets.ROOT / "llama3.tiktoken"),
        *((name, name, ranks_file(name), name) for name in ("cl100k_base", "o200k_base")),
    ):
        yield (
            name,
            [
                tokenize_case("tokenbeam", text, tokenizer=ours),
                peer_case("gigatoken", ranks, text),
                peer_case("tiktoken", encoding, text, is_slow=True),
            ],
        )


def other_tokenizers(inputs: Inputs) -> Tables:
    text, sample = inputs.even(), inputs.sample(100 * MB)
    for name in ("t5", "xlm-roberta", "bert", "smollm2", "mistral"):
        folder = assets.ROOT / name
        plain = peer_case("tokenizers", folder / "tokenizer.json", sample, is_slow=True)
        plain.agrees = name not in ("t5", "xlm-roberta")  # it reads </s> in a text as EOS
        ours = [tokenize_case("tokenbeam", one, tokenizer=folder) for one in (sample, text)]
        ours[1].is_slow = True
        yield name, [plain, *ours]
    folder = assets.ROOT / "mistral-sentencepiece"
    yield (
        "A SentencePiece model of Llama 2's kind",
        [
            peer_case("sentencepiece", folder / "tokenizer.model", sample, is_slow=True),
            tokenize_case("tokenbeam", sample, tokenizer=folder),
            replace(tokenize_case("tokenbeam", text, tokenizer=folder), is_slow=True),
        ],
    )


def kinds(inputs: Inputs) -> Tables:
    texts = {
        f"{k.stem}, {size // MB:,} MB at most": inputs.sample(size, k)
        for k in inputs.kinds
        for size in (MB, 100 * MB, 1000 * MB)
    }
    for name, text in (texts | {"installed packages": installed_text()}).items():
        yield (
            name,
            [
                tokenize_case("tokenbeam", text),
                peer_case("gigatoken", GPT2 / "tokenizer.json", text),
            ],
        )


def start(inputs: Inputs) -> Tables:
    text = inputs.sample(MB)
    dataset = make_dataset(text, inputs.folder / "dataset-small")

    def python(program: str) -> Case:
        return Case(program, [sys.executable, "-c", program, dataset], text)

    yield (
        "A 1 MB file",
        [
            python("import numpy, pyarrow"),
            python("import sys, tokenbeam; tokenbeam.open(sys.argv[1])"),
            Case("verify", [TOKENBEAM, "verify", dataset, "--json"], text, agrees=False),
            python("import apache_beam"),
            tokenize_case("tokenize", text, tokenizer="r50k_base"),
            peer_case("gigatoken", GPT2 / "tokenizer.json", text),
        ],
    )


def count(inputs: Inputs) -> Tables:
    text, small = inputs.even(), inputs.sample(MB)
    words = [TOKENBEAM, "count", "--tokenizer", GPT2, "--json"]
    yield (
        "count",
        [
            program_case("parse and tokenize alone", text, "floor", GPT2, text),
            Case("count", [*words, text], text),
            Case("count, start-up", [*words, small], small),
        ],
    )


def file_types(inputs: Inputs) -> Tables:
    text = inputs.even()
    cases = [tokenize_case("jsonl", text)]
    for extension in SAVERS:
        options = ["--separator", "<sep>"] if extension == "txt" else []
        cases.append(
            tokenize_case(extension, text, *options, source=inputs.saved_as(extension, text))
        )
        cases[-1].is_slow = extension in ("jsonl.xz", "jsonl.bz2")
    yield "File types", cases


def shapes(inputs: Inputs) -> Tables:
    text = inputs.even()
    short = tokenize_case("documents of 140 characters", text, source=inputs.short_documents(140))
    short.agrees = False
    packed = inputs.saved_as("jsonl.gz", text)
    yield (
        "Shapes of input",
        [
            tokenize_case("24 files", text),
            tokenize_case("CSV", text, source=inputs.saved_as("csv", text)),
            tokenize_case("one .gz file", text, source=inputs.one_file(packed)),
            tokenize_case("100,000 files", text, source=inputs.small_files()),
            short,
        ],
    )


def formats(inputs: Inputs) -> Tables:
    cases = []
    for name in FORMATS:
        rows = ["--seq-len", 2048] if name in ("parquet", "mds", "litdata") else []
        cases.append(tokenize_case(name, inputs.even(), "--format", name, *rows))
    yield "Output formats", cases


def datasets(inputs: Inputs) -> Tables:
    text, small = inputs.even(), inputs.sample(MB)
    whole = make_dataset(text, inputs.folder / "dataset")
    parts = [
        f"{make_dataset(kind, inputs.folder / f'dataset-{kind.stem}')}=1" for kind in inputs.kinds
    ]

    def case(name: str, *words: object, text: Path = text) -> Case:
        return Case(name, [TOKENBEAM, *words, "--output", OUT, "--json"], text, agrees=False)

    yield (
        "convert and mix",
        [
            case("convert", "convert", whole, "--seed", 1),
            case("convert, concat", "convert", whole, "--seq-len", 2048),
            case("convert, best-fit", "convert", whole, "--seq-len", 2048, "--packing", "best-fit"),
            case("mix", "mix", *parts, "--max-tokens", "400M", "--max-epochs", 20),
            case(
                "convert, start-up",
                "convert",
                make_dataset(small, inputs.folder / "dataset-small"),
                text=small,
            ),
        ],
    )
    yield (
        "verify",
        [
            program_case("read the shards and take their CRC", text, "read_files", whole),
            Case("verify", [TOKENBEAM, "verify", whole, "--json"], text),
            Case("inspect", [TOKENBEAM, "inspect", whole, "--json"], text),
        ],
    )
    yield (
        "Random windows",
        [
            program_case(name, text, "windows", whole, name)
            for name in ("numpy.memmap", "tokenbeam")
        ],
    )


def loaders(inputs: Inputs) -> Tables:
    text, script = inputs.sample(200 * MB), Path(__file__).with_name("loaders.py")

    def rows(format: str) -> Path:
        folder = inputs.folder / f"rows-{format}"
        if not (folder / "manifest.json").exists():
            make_dataset(text, folder, "--format", format, "--seq-len", str(ROW))
        return folder

    def ours(format: str) -> Case:
        words = [sys.executable, "-m", "benchmarks.loaders", "tokenbeam", rows(format)]
        return Case(f"tokenbeam, {format}", words, text)

    def peer(package: str, format: str) -> Case:
        python = environment_from_pypi(ROOT.with_name("bench-envs") / package, [package])
        words = [python, "-P", script, package.replace("-", "_"), rows(format)]
        return Case(f"{package}, {format}", words, text)

    yield (
        "Loaders, on one core",
        [
            ours("litdata"),
            peer("litdata", "litdata"),
            ours("mds"),
            peer("mosaicml-streaming", "mds"),
        ],
    )


def transforms(inputs: Inputs) -> Tables:
    text, sample = inputs.even(), inputs.sample(100 * MB)
    yield (
        "A collection of strings",
        [
            program_case("Tokenize", sample, "tokenize_strings", GPT2, sample, OUT),
            program_case(
                "beam.Map with AutoTokenizer",
                sample,
                "map_auto_tokenizer",
                GPT2,
                sample,
                OUT,
                is_slow=True,
            ),
        ],
    )
    yield (
        "The main job in a user's pipeline",
        [
            tokenize_case("command line", text),
            program_case("tokenbeam.tokenize", text, "call_function", GPT2, text, OUT),
            *(
                program_case(f"transforms, {step}", text, "write_shards", GPT2, text, step, OUT)
                for step in ("alone", "FilterDocuments", "ToRecords")
            ),
        ],
    )


def selection(inputs: Inputs) -> Tables:
    text, items = inputs.even(), inputs.test_items()
    where, near = ["--where", "length(text) > 200"], ["--dedup", "near"]
    clean = ["--decontaminate", items]
    yield (
        "Filters, duplicates and contamination",
        [
            tokenize_case("the plain job", text),
            tokenize_case("--where", text, *where),
            tokenize_case("--dedup exact", text, "--dedup", "exact"),
            tokenize_case("--dedup near", text, *near),
            tokenize_case("--decontaminate, 50,000 items", text, *clean),
            tokenize_case("everything", text, *where, *near, *clean),
        ],
    )


def selection_peers(inputs: Inputs) -> Tables:
    """The peers get samples, and the table's relative times are for each byte."""
    items, script = inputs.test_items(), Path(__file__).with_name("selection_peers.py")
    packages = ["datatrove[processing]", "tokenizers<1", "orjson", "marin-dupekit", "pyarrow"]
    packages.append("spacy")  # with which datatrove finds words by default
    python = environment_from_pypi(ROOT.with_name("bench-envs") / "selection", packages)

    def peer(name: str, function: str, size: int) -> Case:
        text = inputs.sample(size)
        words = [python, script, function, GPT2 / "tokenizer.json", text, items, OUT]
        return Case(name, words, text, is_slow=True, agrees=False)

    datatrove = []
    for function, size in (("datatrove", 15 * MB), ("datatrove_at_spaces", 30 * MB)):
        start = peer(f"{function}, start-up", function, MB)
        run(start.command)  # makes its index of the items, which is then not timed
        datatrove += [peer(function, function, size), start]
    options = ["--where", "length(text) > 200", "--dedup", "near", "--decontaminate", items]
    yield (
        "Every step, beside the peers",
        [
            tokenize_case("tokenbeam", inputs.even(), *options),
            *datatrove,
            peer("marin-dupekit, signatures alone", "dupekit", 100 * MB),
        ],
    )


def chat(inputs: Inputs, count: int = 200_000) -> Tables:
    """The peer needs a template's tagged twin, whose text and mask differ a little from its own.

    It gets a tenth of the conversations, and with the twin our totals for those must equal its.
    """
    folder, script = ROOT.with_name("bench-envs") / "chat", Path(__file__).with_name("chat_peer.py")
    python = environment_from_pypi(folder, ["datasets", "transformers", "jinja2"])
    environment_from_pypi(folder, ["--no-deps", "trl"])  # for its templates alone
    templates = next(folder.glob("lib/*/site-packages/trl/chat_templates"))
    talks, tokenizer = inputs.conversations(count), assets.ROOT / "smollm2"
    tenth = inputs.every_tenth(talks)

    def ours(name: str, text: Path, *options: object) -> Case:
        words = ["tokenize", text, "--chat", "--tokenizer", tokenizer, "--format", "parquet"]
        return Case(name, [TOKENBEAM, *words, *options, "--output", OUT, "--json"], text)

    for name, options in (
        ("SmolLM2", []),
        ("Qwen3", ["--chat-template", templates / "qwen3.jinja"]),
    ):
        twin = templates / f"{name.lower()}_training.jinja"
        peer = [python, "-P", script, tokenizer, twin, tenth, OUT]
        stock = ours("tokenbeam, a tenth", tenth, *options)
        stock.agrees = False
        as_the_peer = ["--chat-template", twin, "--special-tokens", "keep"]
        yield (
            f"Conversations, with {name}'s template",
            [
                ours("tokenbeam", talks, *options),
                Case("datasets.map, a tenth, tagged twin, without start-up", peer, tenth),
                ours("tokenbeam, a tenth, tagged twin", tenth, *as_the_peer),
                stock,
            ],
        )


GROUPS: dict[str, Callable[[Inputs], Tables]] = {
    group.__name__: group
    for group in (
        peers,
        large_vocabularies,
        other_tokenizers,
        kinds,
        start,
        count,
        file_types,
        shapes,
        formats,
        datasets,
        loaders,
        transforms,
        selection,
        selection_peers,
        chat,
    )
}
