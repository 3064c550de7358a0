"""A run's repository is plain git, and outlasts whatever git's housekeeping does to it."""

import os
import random
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from support import toy as toys
from support.toy import git

from metaopt.errors import MetaoptError
from metaopt.git import CandidateRepo
from metaopt.store import find_run


def collect(path):
    git(path, "gc", "--quiet", "--prune=now")
    git(path, "fsck", "--strict")


def commit_file(repo, content, parent=None):
    files = {"a/file": repo.blob(content), "a.b": repo.blob(b""), "\udcff": repo.blob(b"")}
    return repo.commit(repo.tree(files), parent, "Édit\n\nWhy")


def test_commits_on_no_branch_are_read_by_many_threads_after_a_gc(tmp_path):
    rng = random.Random(0)
    texts = [rng.randbytes(size) for size in (0, 1, 8192, 300_000)] + [b"x" * 10**6]
    texts += [texts[3] + bytes(n) for n in range(1, 20)]
    with closing(CandidateRepo.open_for_writing(tmp_path)) as repo:
        base = commit_file(repo, b"base")
        commits = [commit_file(repo, text, base) for text in texts]
    children = set(psutil.Process().children())

    def read(commit):
        entry = reader.entry(commit.tree, "a/file")
        assert reader.lineage(commit.id) == [(base, "Édit\n\nWhy\n"), (commit, "Édit\n\nWhy\n")]
        return reader.read(entry.sha), reader.size(entry)

    for _ in ("loose", "packed"):
        with closing(CandidateRepo(tmp_path)) as reader, ThreadPoolExecutor(8) as threads:
            assert list(threads.map(read, commits)) == [(text, len(text)) for text in texts]
        collect(tmp_path)
    assert not list(tmp_path.glob("objects/??/*"))
    assert set(psutil.Process().children()) <= children


def test_a_gc_spares_a_writers_uncommitted_objects(tmp_path):
    repo = CandidateRepo.open_for_writing(tmp_path)
    tree = repo.tree({"file": repo.blob(b"draft")})
    collect(tmp_path)
    assert git(tmp_path, "show", f"{tree}:file") == "draft"


def test_a_live_run_and_its_record_outlast_a_gc(toy, provider):
    def model(request):
        if toys.role_of(request) == "editor":
            git(find_run(toy.root).git, "gc", "--quiet", "--prune=now")
        return toys.model(request)

    provider.script = model
    report = toy.run()
    collect(find_run(toy.root).git)
    assert report["verdict"] == "improved"
    assert list(find_run(toy.root).git.glob("objects/pack/*.pack"))
    for attempt in toy.store().attempts():
        toy.cli("show", str(attempt.id))
    assert toy.run()["best"]["id"] == report["best"]["id"]


def test_a_stored_run_keeps_its_commit_ids_and_gains_refs(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "store/stored/format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    path = find_run(tmp_path).git
    best = git(path, "rev-parse", "best").strip()
    git(path, "update-ref", "-d", "refs/heads/best")
    CandidateRepo.open_for_writing(path).close()
    collect(path)
    repo = CandidateRepo.open_for_writing(path)
    (parent, _), (tip, message) = repo.lineage(best)[-2:]
    assert repo.commit(tip.tree, parent, message).id == best


def test_what_a_crash_leaves_does_not_block_the_next_writer(tmp_path):
    repo = CandidateRepo.open_for_writing(tmp_path)
    commit = commit_file(repo, b"text")
    (tmp_path / "refs/heads/best.lock").write_text("half")
    for file in [*tmp_path.glob("objects/??/*"), *tmp_path.glob("refs/candidates/*")]:
        file.unlink()
        file.touch()
    repo = CandidateRepo.open_for_writing(tmp_path)
    with pytest.raises(MetaoptError, match="is missing"):
        repo.lineage(commit.id)
    repo.branch("best", commit_file(repo, b"text").id)
    assert git(tmp_path, "show", "best:a/file") == "text"


def test_a_hooks_variables_do_not_redirect_it(tmp_path, monkeypatch):
    git(tmp_path, "init", "--quiet", "--bare", "users")
    before = sorted((tmp_path / "users").rglob("*"))
    for name, folder in ("DIR", ""), ("COMMON_DIR", ""), ("OBJECT_DIRECTORY", "objects"):
        monkeypatch.setenv(f"GIT_{name}", os.fspath(tmp_path / "users" / folder))
    with closing(CandidateRepo.open_for_writing(tmp_path / "run $HOME")) as repo:
        commit = commit_file(repo, b"text")
    repo.git("gc", "--quiet", "--prune=now")
    assert repo.lineage(commit.id)[0][0] == commit
    assert sorted((tmp_path / "users").rglob("*")) == before
