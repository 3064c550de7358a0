"""population/ and analysis/: views that can be rebuilt from the record."""

from __future__ import annotations

from contextlib import closing

from metaopt.git import Vault
from metaopt.store import RunFolder, Store


def write_diffs(folder: RunFolder, store: Store, vault: Vault) -> None:
    members, prefix = store.population(), store.get("source")["prefix"]
    for member in members[1:]:
        path = folder.make("population") / f"{member.candidate.id[:8]}.diff"
        if not path.exists() or not path.stat().st_size:
            path.write_bytes(vault.patch(members[0].candidate.tree, member.candidate.tree, prefix))


def write_views(folder: RunFolder) -> None:
    with closing(Store(folder.database)) as store:
        write_diffs(folder, store, Vault(folder.git))
        entries = (
            f"## {a.id} {a.outcome}: {a.summary}\n\n{a.reason}\n\n{a.diagnosis}\n"
            for a in store.attempts()
        )
        (folder.make("analysis") / "history.md").write_text("\n".join(entries), encoding="utf-8")
