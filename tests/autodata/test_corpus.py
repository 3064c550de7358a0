from pathlib import Path

import pytest
from autodata import world
from support.toy import write_files

from metaopt.autodata.corpus import read_corpus
from metaopt.autodata.fitness import Autodata
from metaopt.autodata.settings import AutodataSettings
from metaopt.config import TasksConfig, load_config
from metaopt.errors import InputError
from metaopt.fitness.loading import make_fitness


def pdf(text):
    content = f"BT /F1 12 Tf 72 720 Td ({text}) Tj ET"
    font = "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>"
    page = f"/MediaBox [0 0 612 792] /Contents 4 0 R /Resources << /Font << /F1 {font} >> >>"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        f"<< /Type /Page /Parent 2 0 R {page} >>",
        f"<< /Length {len(content)} >>\nstream\n{content}\nendstream",
    ]
    body = "".join(f"{n} 0 obj\n{item}\nendobj\n" for n, item in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF\n"


def texts(path, limit=1000, column=None):
    return {task.id: task.input for task in read_corpus(path, limit, column)}


def test_each_kind_of_file_gives_its_text_alone(tmp_path):
    page = (
        "<html><head><meta charset='latin1'><style>p {}</style></head><nav>Home</nav><!-- draft -->"
        "<h1>Café</h1><p>10<sup>3</sup> &lt; <b>a</b>\n  lot<script>x()</script></p>"
        "<pre>if a:\n    b</pre>"
    )
    tex = "\\usepackage{x}\n\\begin{document}\n5\\% of $x$% a private note\n\\end{document}\nold"
    files = {
        "a.TXT": "\ufeffone\r\ntwo\r\n",
        "b/c.md": "# Title",
        "d.html": page.encode("latin1"),
        "e.tex": tex,
        "f.pdf": pdf("A printed page"),
        "g.jsonl": '{"id": "x", "Text": "first"}\n\n{"Text": "second"}\n',
    }
    write_files(tmp_path, files)
    assert texts(tmp_path) == {
        "a.TXT": "one\ntwo",
        "b/c.md": "# Title",
        "d.html": "Café\n10^3 < a lot\nif a:\n    b",
        "e.tex": "5\\% of $x$",
        "f.pdf": "A printed page",
        "x": "first",
        "g.jsonl:2": "second",
    }


def test_a_page_need_not_close_its_head(tmp_path):
    write_files(tmp_path, {"a.html": "<html><head><title>Site</title><body><p>The text"})
    assert texts(tmp_path) == {"a.html": "The text"}


def test_what_is_no_document_is_left_out_and_counted(tmp_path, caplog):
    unreadable = {"scan.pdf": pdf(""), "torn.pdf": "%PDF", "old.txt": b"caf\xe9", "a.png": b"\x89"}
    write_files(tmp_path / "docs", {"ok.md": "Fine", ".keys/k.txt": "secret", **unreadable})
    write_files(tmp_path, {"outside.txt": "secret"})
    (tmp_path / "docs/link.txt").symlink_to(tmp_path / "outside.txt")
    assert texts(tmp_path / "docs") == {"ok.md": "Fine"}
    assert "left out of the corpus: 5" in caplog.text
    with pytest.raises(InputError, match="needs OCR"):
        texts(tmp_path / "docs/scan.pdf")


def test_a_table_s_column_can_be_named(tmp_path):
    write_files(tmp_path, {"t.jsonl": '{"abstract": "Words"}\n'})
    assert texts(tmp_path / "t.jsonl", column="abstract") == {"t.jsonl:1": "Words"}
    with pytest.raises(InputError, match="--column"):
        texts(tmp_path / "t.jsonl")


def test_the_parts_of_a_long_document_lose_nothing_and_stay_in_one_split(tmp_path):
    documents = {f"d{n}": " ".join(f"w{n}x{k}" for k in range(300)) for n in range(20)}
    lines = (f'{{"id": "{name}", "text": "{text}"}}\n' for name, text in documents.items())
    write_files(tmp_path, {"t.jsonl": "".join(lines)})
    fitness = Autodata(AutodataSettings(max_characters=500), Path())
    for tasks in fitness.load_splits(TasksConfig(file=tmp_path / "t.jsonl")):
        for name in {task.group for task in tasks}:
            parts = [task.input for task in tasks if task.group == name]
            assert " ".join(parts) == documents[name] and max(map(len, parts)) <= 500


def test_the_template_s_config_and_documents_load():
    file = world.TEMPLATE / "project/metaopt.toml"
    config = load_config(file)
    fitness = make_fitness(config.fitness, file)
    fitness.configure(config, fitness.load_splits(config.tasks))
    assert [len(tasks) for tasks in fitness.load_splits(config.tasks)] == [3, 3, 3]
