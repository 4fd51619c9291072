"""What the launcher has learned from the Hub, so that each worker need not ask again."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from tokenbeam.corpus.units import FileUnit
from tokenbeam.storage import File, hub_token
from tokenbeam.storage.addresses import on_hub


class Handover(msgspec.Struct, kw_only=True):
    """It is stored among the job's files, so it holds no token and no private file's address."""

    secret_name: str | None
    addresses: dict[str, str]
    footers: dict[str, bytes]

    def receive(self, files: Iterable[File]) -> None:
        """Prepares this process to read some of the files."""
        from tokenbeam.corpus.filetypes import footers
        from tokenbeam.storage import hub

        if self.secret_name:
            hub_token.use_secret(self.secret_name)
        footers.receive(self.footers)
        for file in files:
            if file.uri in self.addresses:
                hub.receive_address(file.uri, self.addresses[file.uri])


def handover_for(files: Sequence[File], units: Sequence[FileUnit]) -> Handover | None:
    on_the_hub = [file for file in files if on_hub(file.uri)]
    if not on_the_hub:
        return None
    from tokenbeam.corpus.filetypes import footers
    from tokenbeam.storage import hub

    readers = Counter(files[source].uri for unit in units for source in unit.sources)
    shared = [file.uri for file in on_the_hub if readers[file.uri] > 1]
    kept = footers.to_hand_on(on_the_hub)
    footers.trim_cache()
    return Handover(
        secret_name=hub_token.secret_name(), addresses=hub.public_addresses(shared), footers=kept
    )
