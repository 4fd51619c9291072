"""Work files go when nothing needs them, and failing to delete them fails nothing."""

import json

import tokenbeam
from tests.support import build, documents, make_texts, write_jsonl
from tokenbeam.storage.local import LocalStore
from tokenbeam.writer import output


def test_only_checkpoints_and_the_last_rounds_parts_wait_for_the_shards(tmp_path, monkeypatch):
    source, out = write_jsonl(tmp_path / "in.jsonl", make_texts(600, longest=30)), tmp_path / "out"
    monkeypatch.setattr("tokenbeam.writer.buckets.BUCKET_COST", 700)
    monkeypatch.setattr("tokenbeam.writer.rewrite.FAN_IN", 3)
    work, claim, seen = out / ".tokenbeam-work", output.claim, []

    def look(*arguments):
        summaries = [json.loads(path.read_text()) for path in work.glob("parts/*.json")]
        first = {part["name"]: part["size"] for one in summaries for part in one["parts"]}
        merged = [p for p in work.glob("parts/*") if len(p.name) == 32 and p.name not in first]
        stored = sum(path.stat().st_size - 4100 for path in merged)  # less each one's fences
        seen.append((len(first), stored / (sum(first.values()) - 4100 * len(first))))
        assert all((work / "parts" / name).exists() for name in first)
        assert not [path for path in work.glob("dedup/**/*") if path.is_file()]
        claim(*arguments)

    monkeypatch.setattr(output, "claim", look)
    build(source, out, unit_bytes=source.stat().st_size // 60, dedup="exact")
    checkpoints, copies = seen[0]
    assert checkpoints > 3**3  # so there were three rounds
    assert 0.5 < copies <= 1
    assert not work.exists()


def test_a_finished_job_survives_a_store_that_deletes_nothing(tmp_path, monkeypatch, caplog):
    source, out = write_jsonl(tmp_path / "in.jsonl", make_texts(20)), tmp_path / "out"
    delete = LocalStore.delete

    def refuse(store, uris):
        if any(".tokenbeam-work" in uri for uri in uris):
            raise PermissionError(13, "not allowed")
        delete(store, uris)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "delete", refuse)
        build(source, out)
    assert "were not deleted" in caplog.text
    assert len(documents(out)) == 20
    tokenbeam.verify(out)
    build(source, out)
    assert not (out / ".tokenbeam-work").exists()
