"""Held-out tasks and secrets stay out of checkouts, and the agent stays the user's own."""

import base64
import bz2
import gzip
import io
import json
import lzma
import pickle
import random
import sqlite3
import tarfile
import zipfile

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet
from support import toy as toys
from support.toy import AGENT, make_tasks, write_files

import metaopt
from metaopt.errors import InputError
from metaopt.git import CandidateRepo
from metaopt.run import baseline, contents, project
from metaopt.run.project import load_project

TASKS = make_tasks()
PAIRS = [(task["input"], task["expected"]) for task in TASKS]
TABLE = "".join(f"{given}\t{expected}\r\n" for given, expected in PAIRS).encode()
TOKEN = "ghp_" + "".join(random.Random(0).choices("abcdefghijkLMNOPQRSTUV0123456789", k=36))


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(files):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)

    return written(write)


def tarred(content):
    def write(buffer):
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            member = tarfile.TarInfo("inner")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))

    return written(write)


def workbook(rows):
    book = openpyxl.Workbook()
    sheet = book.create_sheet()
    sheet.sheet_state = "hidden"
    for row in rows:
        sheet.append(row)
    return written(book.save)


def database(rows):
    connection = sqlite3.connect(":memory:")
    connection.execute("CREATE TABLE cases (given, expected)")
    connection.executemany("INSERT INTO cases VALUES (?, ?)", rows)
    return connection.serialize()


def source_with(toy, files):
    write_files(toy.root / "agent", files)
    repo = CandidateRepo.open_for_writing(toy.root.parent / "git")
    return baseline.take_baseline(load_project(toy.file), repo)[1]


def left_out(toy, files):
    return {path for path, _ in source_with(toy, files).left_out}


def test_a_copy_in_any_format_is_left_out(toy):
    columns = pyarrow.table({"input": [given for given, _ in PAIRS]})
    runs = "<w:r><w:t>shout val</w:t></w:r><w:r><w:t>canary1</w:t></w:r>"
    copies = {
        "cases.xlsx": workbook(PAIRS),
        **{f"copy.{kind.__name__}": kind.compress(TABLE) for kind in (gzip, bz2, lzma)},
        **{name: TABLE.decode().encode(name) for name in ("utf-16", "utf-16-be", "utf-32")},
        "nested.tgz": tarred(zipped({"cases.xlsx": workbook(PAIRS)})),
        "cases.parquet": written(lambda buffer: parquet.write_table(columns, buffer)),
        "cases.db": database(PAIRS),
        "cases.pkl": pickle.dumps(dict(PAIRS)),
        "cases.docx": zipped({"[Content_Types].xml": "", "word/document.xml": runs}),
        "cases.b64": base64.encodebytes(TABLE),
        "cases.bin": b"\xff\0\1" + TABLE + b"\0",
        "page.html": "<td>shout&nbsp;valcanary1</td>",
    }
    train = {"train.xlsx": workbook(PAIRS[:8]), "train.gz": gzip.compress(TABLE[:100])}
    source = source_with(toy, copies | train)
    assert {path for path, _ in source.left_out} == copies.keys()
    assert not source.unchecked


@pytest.mark.parametrize("name", ["case-{}".format, int], ids=["named", "numbered"])
@pytest.mark.parametrize("answers", [["yes", "no"], range(9), [f"city {n}" for n in range(60)]])
def test_answers_by_id_are_left_out_and_other_tables_are_not(toy, name, answers):
    draw = random.Random(0).choice
    rows = [(name(n), draw(answers)) for n in range(80)]
    toy.set_tasks([{"id": i, "input": f"riddle {i}", "expected": answer} for i, answer in rows])
    keys = {
        "gold.json": json.dumps(dict(rows)),
        "gold.csv": "".join(f"{answer},a note,{i}\n" for i, answer in rows),
        "gold.xlsx": workbook(rows),
    }
    others = {
        "other.csv": "".join(f"{i},{draw(answers)}\n" for i, _ in rows),
        "ids.txt": "\n".join(str(i) for i, _ in rows),
        "labels.md": "Answer with one of: " + ", ".join(map(str, answers)),
    }
    assert left_out(toy, keys | others) == keys.keys()


def test_a_copy_that_excel_saved_as_csv_is_left_out(toy):
    toy.set_tasks([task | {"input": f"café {task['input']}"} for task in TASKS])
    assert left_out(toy, {"a.csv": "café shout valcanary1".encode("cp1252")}) == {"a.csv"}


def test_a_bare_list_of_answers_is_left_out(toy):
    answers = [expected for _, expected in PAIRS]
    assert left_out(toy, {"gold.txt": "\n".join(answers), "a.md": answers[-1]}) == {"gold.txt"}


def test_what_cannot_be_read_is_listed_as_unchecked(toy, monkeypatch):
    monkeypatch.setattr(contents, "LARGEST_UNPACKED", 10_000)
    files = {"a.npy": b"\x93NUMPY\0\0", "cut.gz": gzip.compress(TABLE)[:20]}
    files |= {"bomb.zip": zipped({"a": " " * 20_000}), "kept.tsv": TABLE}
    toy.configure(agent={"keep": ["*.tsv"]})
    assert set(source_with(toy, files).unchecked) == files.keys()


def test_only_its_own_name_in_keep_lets_in_a_likely_secret(toy):
    files = {".envrc": "export A=b", "kb/prod.env": "A=b", "kb/deploy.md": f"Log in with {TOKEN}."}
    files |= {"backup.gz": gzip.compress(TOKEN.encode()), "secrets.toml": "theme = 'dark'"}
    toy.configure(agent={"keep": ["kb/", "secrets.toml"]})
    assert left_out(toy, files | {".env.example": "A="}) == files.keys() - {"secrets.toml"}


FAQ = "Know how to shout, as in `shout valcanary1`, when a task asks for that.\n"
READ = "(open(name).read() if os.path.exists(name := {!r}) else '')"


def agent_that_returns(toy, body):
    source = AGENT.replace("return ask(text)", f"return {body}")
    files = {"agent.py": source, "faq.md": FAQ, "unread.md": FAQ, "prod.env": "SEARCH=hunter2"}
    write_files(toy.root / "agent", files | {"tools.md": f"Search the web with {TOKEN} first."})


@pytest.mark.parametrize(
    ("body", "needed"),
    [
        (f"ask(text + {READ.format('faq.md')})", "faq.md"),
        (f"ask(text + os.urandom(8).hex() + {READ.format('faq.md')})", "faq.md"),
        (f"'found' if text in {READ.format('faq.md')} else ask(text)", "faq.md"),
        (f"ask(text + {READ.format('tools.md')})", "tools.md"),
        (f"ask(text, tools=[], user=str('SEARCH' in {READ.format('prod.env')}))", "prod.env"),
    ],
    ids=["prompt", "varying prompt", "lookup", "key in a prompt", "settings"],
)
def test_an_agent_that_needs_a_left_out_file_stops_before_any_call(toy, provider, body, needed):
    agent_that_returns(toy, body)
    said = toy.cli("run", status=1).stderr.partition("Error")[2]
    assert f'agent.keep = ["{needed}"]' in said
    assert said.count("agent.keep") == 1
    assert not provider.requests


def test_a_file_that_is_read_after_a_reply_is_noticed_and_can_be_kept(toy, provider):
    agent_that_returns(toy, f"ask(text) + ask('echo ' + {READ.format('faq.md')})[:0]")
    assert "faq.md: quotes val or test tasks" in toy.cli("run", status=1).stderr
    assert "Know how to shout" not in json.dumps(provider.requests)
    assert toy.configure(agent={"keep": ["faq.md"]}).run()["run"] == "002"


@pytest.mark.parametrize("extra", ["os.urandom(8).hex()", "str(sorted(os.listdir()))"])
def test_an_agent_that_needs_none_of_them_runs_and_no_secret_is_kept(toy, provider, extra):
    agent_that_returns(toy, f"ask(text, user={extra})")
    assert toy.run()["verdict"] == "improved"
    repo = CandidateRepo(toy.root / "runs/001/git")
    stored = repo.git("cat-file", "--batch-all-objects", "--batch").decode(errors="replace")
    assert not any(s in stored + json.dumps(provider.requests) for s in (TOKEN, "hunter2"))


def test_a_callable_agent_that_needs_a_left_out_file_is_stopped_too(tmp_path):
    write_files(tmp_path / "agent", {"prompt.md": "Answer.", "faq.md": FAQ})
    with pytest.raises(InputError, match="md: quotes val or test tasks"):
        metaopt.optimize(
            agent=lambda files, text: text.upper() if "faq.md" in files else "?",
            editor=lambda files, brief: files,
            repo=tmp_path / "agent",
            tasks=TASKS,
            directory=tmp_path,
        )


def test_a_run_from_before_these_rules_continues_as_it_was(toy, monkeypatch):
    tasks = TASKS[:12]
    again = [task | {"id": f"{task['id']}b", "input": f"{task['input']}?"} for task in tasks]
    toy.set_tasks([task | {"split": None} for task in tasks + again])
    write_files(toy.root, {"agent/prod.env": "A=b"})
    with monkeypatch.context() as before:
        before.setattr(project, "join_spellings", lambda splits, _: splits)
        before.setattr(baseline, "is_secret_file", lambda _: False)
        toy.configure(budget={"edits": 1}).run()
    held = list(toy.store().task_inputs())

    done = toy.configure(budget={"edits": 2}).cli("run")
    assert "Continuing run 001" in done.stderr and "prod.env is in this run's" in done.stderr
    store = toy.store()
    assert all(store.task(rollout.task).split == rollout.split for rollout in store.rollouts())

    assert toy.run("--new")["run"] == "002"
    homes = {given: split for split, given in toy.store().task_inputs()}
    assert all(homes[task["input"]] == homes[f"{task['input']}?"] for task in tasks)
    assert all(homes[given] == "train" for split, given in held if split == "train")
    scored = json.loads(toy.cli("eval", "--run", "1", "--json").stdout)
    assert scored["tasks"] == [split for split, _ in held].count("val")


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("SOLVE(text)", {"no_model_calls"}),
        ("ask(text) and open('table.bin', 'rb') and SOLVE(text)", {"unchecked_data"}),
        ("ask(text) and SOLVE(text)", set()),
    ],
)
def test_a_gain_that_may_be_a_lookup_is_flagged_with_the_verdict(toy, body, flags):
    solver = "def SOLVE(text):\n    how, w = text.split()\n"
    solver += "    return dict(echo=w, shout=w.upper(), reverse=w[::-1], double=w * 2)[how]\n"
    edited = solver + toys.AGENT.replace("return ask(text)", f"return {body}")
    script = f"open('agent.py', 'w').write({edited!r})"
    write_files(toy.root, {"edit.py": script, "agent/table.bin": b"\0\1"})
    report = toy.configure(editor={"command": "python edit.py"}, budget={"edits": 1}).run()
    assert report["verdict"] == "improved"
    assert report["audit"].keys() == flags
    assert toy.cli("report").stdout.count("Warning: ") == len(flags)
