"""Tokenizes a sample of a dataset's original documents again, with the reference."""

import functools
import random
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from tokenbeam import storage
from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.manifest import Manifest, Source, find_manifest, read_sources
from tokenbeam.core.ragged import Array, from_arrow
from tokenbeam.corpus.batcher import repaired, repaired_conversation
from tokenbeam.corpus.filetypes import records_of
from tokenbeam.corpus.filetypes.scan import Scan
from tokenbeam.corpus.pretokenized import IdsBatcher, MaskUse
from tokenbeam.corpus.units import scan_of
from tokenbeam.dataset.reader import Dataset, dataset_tokenizer
from tokenbeam.errors import TokenbeamError
from tokenbeam.formats.index import read_index, starts_document
from tokenbeam.tokenizer.encode import as_asked
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.reference import Reference
from tokenbeam.tools.chat_reference import ChatReference

# A file is read up to its last sampled row, so a sample draws on only a few large ones.
_MOST_LARGE_FILES = 8
_LARGE_FILE_BYTES = 1 << 24
_INDEXES = 8
_PICKED_FROM_AN_INDEX = 100_000


def _candidates(dataset: Dataset, chance: random.Random) -> list[list[int]]:
    """The source, the row and the number of many documents, in random order."""
    found = []
    filled = [n for n, index in enumerate(dataset.indexes) if index.documents]
    for number in chance.sample(filled, min(_INDEXES, len(filled))):
        index = read_index(dataset.folder, dataset.indexes[number], ["source", "row", "offset"])
        is_first = starts_document(index)
        sources, rows = from_arrow(index["source"])[is_first], from_arrow(index["row"])[is_first]
        picked = np.array(chance.sample(range(len(rows)), min(len(rows), _PICKED_FROM_AN_INDEX)))
        documents = dataset.index_documents[number] + picked
        found.append(np.stack([sources[picked], rows[picked], documents], axis=1))
    candidates: list[list[int]] = np.concatenate(found).tolist()
    chance.shuffle(candidates)
    return candidates


def _sample(dataset: Dataset, size: int, chance: random.Random) -> dict[int, dict[int, int]]:
    """For some source files, the numbers of some of their documents by row."""
    sources = read_sources(dataset.folder)
    sample: dict[int, dict[int, int]] = {}
    taken = large_files = 0
    for source, row, document in _candidates(dataset, chance):
        if taken == size:
            break
        if row == 0:  # no file is behind it
            continue
        if source not in sample:
            if large_files == _MOST_LARGE_FILES:
                continue
            if sources[source].size > _LARGE_FILE_BYTES:
                large_files += 1
            sample[source] = {}
        sample[source][row] = document
        taken += 1
    return sample


def _texts(scan: Scan, rows: set[int]) -> dict[int, object]:
    found: dict[int, object] = {}
    last = max(rows)
    for records in records_of(scan):
        found |= {row: text for row, text in zip(records.rows, records.columns[0]) if row in rows}
        if records.rows and records.rows[-1] >= last:
            break
    return found


def _sequences(scan: Scan, rows: set[int], vocab_size: int) -> dict[int, list[Array]]:
    """Each row of ids whole, unless the file's columns say that it is padded or packed."""
    batcher = IdsBatcher(scan.reading, vocab_size)
    batcher.masks = MaskUse(are_dropped=True)
    found, last = defaultdict(list), max(rows)
    for before, columns in batcher.blocks(scan):
        sequences = batcher.sequences((before, columns), scan)
        for number, row in enumerate((before + 1 + sequences.rows).tolist()):
            if row in rows:
                found[row].append(sequences.ids[number].copy())  # a view would keep the block
        if before + len(columns[0]) >= last:
            break
    return found


def _originals(manifest: Manifest, source: Source, rows: set[int]) -> Mapping[int, object]:
    """What each of these rows holds: a text, a conversation, or a list of sequences of ids."""
    uri, reading = source.file(manifest.inputs).uri, manifest.inputs[source.input].reading
    file = storage.stat(uri)
    if file is None:
        raise TokenbeamError(f"The source {uri} is no longer there.")
    texts = _texts(scan_of(file, reading), rows)
    # The manifest does not say which inputs were ids, so their content must.
    if any(isinstance(text, list) for text in texts.values()):
        return _sequences(scan_of(file, reading), rows, manifest.tokenizer.vocab_size)
    return texts


def _tokenizer_of(source: Source, dataset: Dataset) -> FrozenTokenizer:
    """The datasets in a mix may differ in their chat templates."""
    for one in dataset.manifest.datasets:
        if one.folder and source.name.startswith(f"{one.name}/"):
            theirs = find_manifest(one.folder)
            if theirs and theirs.job == one.job:
                return dataset_tokenizer(one.folder, theirs)
    return dataset.tokenizer


def _is_text(ids: Array, text_ids: Array, manifest: Manifest) -> bool:
    if not manifest.options.train_on:
        before, after = manifest.marker_counts
        return np.array_equal(ids[before : len(ids) - after], text_ids)
    # Among conversations, a plain document has its markers inside it.
    info, text = manifest.tokenizer, text_ids.tolist()
    befores: list[list[int | None]] = [[], [info.bos_id], [info.eos_id]]
    afters: list[list[int | None]] = [[], [info.eos_id]]
    return any(ids.tolist() == [*before, *text, *after] for before in befores for after in afters)


def _is_conversation(ids: Array, whole: Array | None, manifest: Manifest) -> bool:
    may_be_cut = manifest.cut or manifest.datasets
    return whole is not None and np.array_equal(ids, whole[: len(ids)] if may_be_cut else whole)


def _is_from_row(ids: Array, sequences: list[Array], manifest: Manifest) -> bool:
    """Whether it is one of the sequences. Those that have a mask are conversations."""
    if any(_is_text(ids, one, manifest) for one in sequences):
        return True
    if not manifest.options.train_on:
        return False
    return any(_is_conversation(ids, one, manifest) for one in sequences)


def compare_with_sources(folder: str, manifest: Manifest, size: int) -> tuple[int, list[str]]:
    """Compares up to `size` documents of each split. Returns how many, and what differed."""
    if any(input.edited for input in manifest.inputs):
        raise TokenbeamError(f"A step may have changed the texts of {folder} since they were read.")
    if not all(input.folder for input in manifest.inputs):
        raise TokenbeamError(f"{folder} does not say where its source files are.")
    sources = read_sources(folder)
    datasets = [Dataset(folder, manifest, split) for split in manifest.splits]
    reference_for = functools.cache(lambda how: Reference(as_asked(datasets[0].tokenizer, how)))
    chat_reference_for = functools.cache(ChatReference)
    count, problems = 0, []
    for dataset in datasets:
        for number, documents in _sample(dataset, size, random.Random()).items():
            originals = _originals(manifest, sources[number], set(documents))
            input = manifest.inputs[sources[number].input]
            if input.reading.chat:
                chat = chat_reference_for(_tokenizer_of(sources[number], dataset), input.encoding)
            for row, document in sorted(documents.items()):
                ids, original, is_same = dataset[document], originals.get(row), False
                if isinstance(original, Conversation):
                    if not chat.can_judge(original):
                        continue
                    whole = chat.ids(repaired_conversation(original)[0])
                    is_same = _is_conversation(ids, whole, manifest)
                elif isinstance(original, list):
                    is_same = _is_from_row(ids, original, manifest)
                elif isinstance(original, str):
                    text_ids = reference_for(input.encoding).encode([repaired(original)]).values
                    is_same = _is_text(ids, text_ids, manifest)
                count += 1
                if not is_same:
                    problems.append(
                        f"Document {document:,} of {dataset.split} differs from row {row:,} of "
                        f"{sources[number].file(manifest.inputs).uri}."
                    )
    return count, problems
