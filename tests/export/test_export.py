import json
import random
import shutil

import pytest
from support.forge import Forge
from support.toy import commit_all, git, write_files

from metaopt.errors import InputError
from metaopt.export.targets import PROVENANCE
from metaopt.git import EXECUTABLE, REGULAR
from metaopt.git.folders import read_file, walk
from metaopt.report.model.diffs import diff_text, parse_diff

LONG = "".join(f"line {n}\n" for n in range(30))
FILES = {
    "prompt.md": "one\n",
    "dos.txt": "a\r\nb\r\n",
    "old name.txt": LONG,
    "logo.bin": b"\0\1\2",
    "run.sh": "echo\n",
    "gone": "a file, then a folder\n",
    "tasks.jsonl": "private\n",
}


def tree_in(forge, folder, skip=(PROVENANCE, "tasks.jsonl")):
    paths = [path for path in walk(folder) if path not in skip]
    return forge.repo.tree({path: read_file(forge.repo, folder / path) for path in paths})


@pytest.fixture
def repo(tmp_path):
    """The agent is a subfolder of it."""
    write_files(tmp_path / "repo/apps/agent", FILES)
    write_files(tmp_path / "repo", {"README": "outside\n"})
    commit_all(tmp_path / "repo")
    return tmp_path / "repo"


def run_on(repo):
    return Forge(repo.parent, repo / "apps/agent", left_out=["tasks.jsonl"])


def edit_every_way(forge):
    forge.edit({"dos.txt": "a\r\nc\r\n", "logo.bin": b"\0\xff"}, "First", diagnosis="The reason")
    forge.edit(
        {"old name.txt": None, "données/新.txt": LONG, "gone": None, "gone/x": "x"}, "Second"
    )
    forge.edit({"run.sh": ("echo\n", EXECUTABLE), "prompt.md": b"caf\xe9", "empty": ""}, "Third")
    forge.finish()
    return forge


def test_every_form_gives_the_candidates_exact_files(repo, tmp_path):
    forge = edit_every_way(run_on(repo))
    head, index = git(repo, "rev-parse", "HEAD"), (repo / ".git/index").read_bytes()
    forge.cli("export", "--branch", "better", "--patch", tmp_path / "p", "--dir", tmp_path / "out")

    assert (repo / ".git/index").read_bytes() == index
    assert git(repo, "rev-parse", "HEAD") == head == git(repo, "rev-parse", "better~3")
    assert not git(repo, "status", "--porcelain")
    assert tree_in(forge, tmp_path / "out") == forge.tip.tree
    assert "Better than the baseline" in (tmp_path / "out" / PROVENANCE).read_text()

    assert git(repo, "log", "--format=%s", "HEAD..better").split() == ["Third", "Second", "First"]
    message = git(repo, "log", "-1", "--format=%b", "better~2")
    assert "The reason" in message
    assert "50.0% on val" in message
    git(repo, "fsck", "--strict")

    git(repo / "apps/agent", "apply", str(tmp_path / "p"))
    assert tree_in(forge, repo / "apps/agent") == forge.tip.tree
    git(repo, "add", "--all")
    assert not git(repo, "diff", "--cached", "better")  # so the left-out file is there too


def test_uncommitted_changes_get_a_commit_of_their_own(repo):
    write_files(repo, {"apps/agent/prompt.md": "mine\n", "apps/agent/new": "n", "README": "x"})
    write_files(repo, {"apps/agent/tasks.jsonl": "changed\n"})
    (repo / "apps/agent/run.sh").unlink()
    git(repo, "add", "apps/agent/new")
    forge = run_on(repo)
    forge.edit({"prompt.md": "mine\nmore\n"})
    forge.cli("export", "--branch", "b")

    assert "uncommitted changes" in git(repo, "log", "-1", "--format=%s", "b~1")
    mine = git(repo, "diff", "--name-only", "--relative=apps/agent", "HEAD", "b~1")
    assert mine.split() == ["new", "prompt.md", "run.sh"]
    assert git(repo, "diff", "--numstat", "b~1", "b") == "1\t0\tapps/agent/prompt.md\n"
    assert git(repo, "show", "b:README") == "outside\n"


def test_an_untracked_file_is_committed_only_if_an_edit_changed_it(repo):
    write_files(repo / "apps/agent", dict.fromkeys(["diary.txt", "draft.md", "scrap"], "mine\n"))
    forge = run_on(repo)
    forge.edit({"draft.md": "mine\nmore\n", "scrap": None})
    assert "it lacks: diary.txt." in forge.cli("export", "--branch", "b").output
    committed = git(repo, "log", "--format=", "--name-only", "HEAD..b")
    assert committed.split() == ["apps/agent/draft.md"] * 2


def test_a_repo_of_another_user_is_reported_until_git_trusts_it(repo, tmp_path, monkeypatch):
    forge = edit_every_way(run_on(repo))
    # Git has this switch for tests, which cannot give a folder away without root.
    wrapper = f'#!/bin/sh\nGIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {shutil.which("git")} "$@"\n'
    write_files(tmp_path, {"bin/git": wrapper})
    (tmp_path / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=":")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "settings"))
    with pytest.raises(InputError, match=f"another user owns it.*safe.directory {repo}"):
        run_on(repo)
    shutil.rmtree(forge.folder.path.with_name("002"))
    assert "safe.directory" in forge.cli("export", "--branch", "b", status=1).output
    forge.cli("export", "--patch", tmp_path / "patch")
    (tmp_path / "settings").write_text(f"[safe]\ndirectory = {repo}\n")
    forge.cli("export", "--branch", "b")


def test_autocrlf_changes_only_the_edited_lines(repo, tmp_path):
    git(repo, "config", "core.autocrlf", "true")
    shutil.rmtree(repo / "apps")
    git(repo, "checkout", ".")
    assert (repo / "apps/agent/prompt.md").read_bytes() == b"one\r\n"
    forge = run_on(repo)
    forge.edit({"prompt.md": "one\r\ntwo\r\n", "dos.txt": "a\r\nb\r\nc\r\n"})
    forge.cli("export", "--branch", "b", "--patch", tmp_path / "p")

    assert git(repo, "rev-parse", "b~1") == git(repo, "rev-parse", "HEAD")
    changes = git(repo, "diff", "--numstat", "--relative=apps/agent", "HEAD", "b")
    assert changes == "1\t0\tdos.txt\n1\t0\tprompt.md\n"
    git(repo, "apply", str(tmp_path / "p"))
    assert tree_in(forge, repo / "apps/agent") == forge.tip.tree


def test_nothing_is_overwritten_without_force(repo, tmp_path):
    forge = edit_every_way(run_on(repo))
    targets = [("--branch", "b"), ("--patch", tmp_path / "p"), ("--dir", tmp_path / "out")]
    for target in targets:
        forge.cli("export", "1", *target)
        assert "--force" in forge.cli("export", *target, status=1).output
    assert git(repo, "log", "-1", "--format=%s", "b") == "First\n"

    (tmp_path / "out/.env").write_text("mine")
    for target in targets:
        forge.cli("export", *target, "--force")
    assert git(repo, "log", "-1", "--format=%s", "b") == "Third\n"
    assert (tmp_path / "out/.env").read_text() == "mine"
    assert tree_in(forge, tmp_path / "out", (PROVENANCE, ".env")) == forge.tip.tree


def test_force_never_reaches_the_users_own_checkout(repo):
    forge = edit_every_way(run_on(repo))
    current = git(repo, "branch", "--show-current").strip()
    assert "checked out" in forge.cli("export", "--branch", current, "--force", status=1).output
    assert "own" in forge.cli("export", "--dir", repo / "apps/agent", "--force", status=1).output
    for name in ("--all", "a..b", "HEAD", "@{-1}"):
        assert "cannot be" in forge.cli("export", f"--branch={name}", status=1).output
    assert not git(repo, "status", "--porcelain")


def test_a_plain_folder_has_no_branch(forge):
    assert "--patch" in forge.cli("export", "--branch", "b", status=1).output


def test_an_export_says_when_it_is_not_shown_to_be_better(repo, tmp_path):
    forge = edit_every_way(run_on(repo))
    forge.finish(low=-0.1)
    for name in ("best", "1"):
        out, patch = tmp_path / f"out-{name}", tmp_path / f"{name}.patch"
        said = forge.cli("export", name, "--branch", name, "--patch", patch, "--dir", out).stdout
        records = patch.read_text(errors="replace"), (out / PROVENANCE).read_text()
        for text in (said, git(repo, "log", "-1", f"refs/heads/{name}"), *records):
            assert "Not shown to be better" in " ".join(text.split())


def test_top_exports_the_best_few_with_different_files(forge, tmp_path):
    low = forge.edit({"prompt.md": "a"}, val=0.3)
    best = forge.edit({"prompt.md": "b"}, val=0.9)
    forge.edit({"prompt.md": "b"}, val=0.8, on=forge.baseline)
    done = json.loads(forge.cli("export", "--top", 5, "--dir", tmp_path / "top", "--json").stdout)
    assert [one["id"] for one in done] == [best.id, low.id]
    assert [(tmp_path / f"top/{n}/prompt.md").read_text() for n in (1, 2)] == ["b", "a"]


NAMES = ["a", "b c", "d/e", "d/f/g", "é", 'q"uote', "-dash", "x b/y", "trailing ", "a.md", "日/本"]
PIECES = [b"line\n", b"dos\r\n", b"\r", b"no end", b"\xff\xfe", b"\n", b"-- a/x\n", b"++ b/x\n"]
PIECES += [b"@@ -1 +1 @@\n", b"\\ No newline\n", b"\x0c\xe2\x80\xa8", b" \t\n", LONG.encode()]


def random_file(rng):
    return b"".join(rng.choices(PIECES, k=rng.randrange(6))) + b"\0" * (rng.random() < 0.15)


@pytest.mark.parametrize("seed", range(25))
def test_any_change_survives_the_round_trip_through_a_patch(seed, tmp_path):
    rng, agent = random.Random(seed), tmp_path / "agent"
    before = {name: random_file(rng) for name in rng.sample(NAMES, 6)}
    write_files(agent, before)
    forge = Forge(tmp_path, agent)
    after = {name: None for name in before if rng.random() < 0.3}
    for name in rng.sample(NAMES, 5):
        content = rng.choice([random_file(rng), rng.choice(list(before.values()))])
        content += random_file(rng) * rng.randrange(2)
        after[name] = content, rng.choice([REGULAR, REGULAR, EXECUTABLE])
    mutant = forge.edit(after)

    forge.cli("export", "--patch", tmp_path / "p")
    git(agent, "apply", "--whitespace=nowarn", str(tmp_path / "p"))
    assert tree_in(forge, agent) == mutant.tree

    changes = forge.repo.changes(forge.baseline.tree, mutant.tree)
    shown = {
        file.path for file in parse_diff(diff_text(forge.repo, forge.baseline.tree, mutant.tree))
    }
    assert {path for path, entry in changes.items() if entry} <= shown <= set(changes)
