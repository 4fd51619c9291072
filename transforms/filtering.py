"""The transforms that do what `--where` and `--template` do, at any point before `Tokenize`."""

from collections.abc import Sequence
from typing import Any

from apache_beam.pvalue import PCollection

from tokenbeam.chat.conversation import Conversation
from tokenbeam.core.batches import Documents
from tokenbeam.corpus.conversations import record_of
from tokenbeam.corpus.expressions.recipe import condition_of, unknown_field
from tokenbeam.corpus.expressions.template import Template
from tokenbeam.corpus.expressions.values import plain
from tokenbeam.corpus.filetypes.json_records import field_of
from tokenbeam.corpus.filetypes.scan import Bad
from tokenbeam.errors import TokenbeamError
from tokenbeam.select.records import Record, filter_documents, map_documents
from tokenbeam.transforms.plumbing.lineage import lineage_of
from tokenbeam.transforms.steps import DocumentStep


class _FieldStep(DocumentStep):
    """A step that computes something from `text` and the fields that were kept."""

    def __init__(self, fields: Sequence[str]) -> None:
        super().__init__()
        self._fields = fields

    def _values(self, record: Record) -> Record:
        return {name: plain(field_of(record, name)) for name in self._fields}

    def _checked(self, result: Any) -> Any:
        if isinstance(result, Bad):
            raise TokenbeamError(f"{type(self).__name__} cannot take a document: {result.detail}.")
        return result

    def expand(self, elements: PCollection[Any]) -> PCollection[Documents]:
        lineage = lineage_of(elements)
        if lineage.origins and not lineage.is_edited:  # an edit may have added fields
            kept = (name for one in lineage.origins for name in one.get().reading.extra_fields)
            known = dict.fromkeys(["text", *kept])
            if any(one.get().reading.chat for one in lineage.origins):
                known |= record_of(Conversation([]))
            for field in self._fields:
                if field not in known and field.partition(".")[0] not in known:
                    where = "with these keep_fields, documents"
                    raise unknown_field(type(self).__name__, field, known, where)
        return super().expand(elements)


class Where(_FieldStep):
    """Keeps the documents for which an SQL condition is true, and counts the others as `filtered`.

    It sees `text` and the fields that were kept. `ReadDocuments(where=)` sees every field, and
    skips Parquet row groups.
    """

    def __init__(self, condition: str) -> None:
        super().__init__(condition_of(condition).fields)
        self._condition = condition

    def apply(self, batch: Documents) -> Documents:
        keeps = condition_of(self._condition).keeps
        return filter_documents(
            batch, lambda record: self._checked(keeps(self._values(record))), "filtered"
        )


class ApplyTemplate(_FieldStep):
    """Builds each document's text from `text` and the fields that were kept, as in `{title}`."""

    edits_text = True

    def __init__(self, template: str) -> None:
        self._template = Template(template)
        super().__init__(self._template.fields)

    def apply(self, batch: Documents) -> Documents:
        fill = self._template.fill
        return map_documents(batch, lambda record: self._checked(fill(self._values(record))))
