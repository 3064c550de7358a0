"""The real server, on the real 135M model."""

import json
import os
import signal
import subprocess
import sys

import openai
import psutil
import pytest

from metaopt.errors import InputError
from metaopt.local import serve
from metaopt.local.convert import check_supported

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PARENT = f"""
import json, signal, sys
from metaopt.local import serve
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
with serve({MODEL!r}, context=256) as server:
    print(json.dumps(server), flush=True)
    sys.stdin.read()
"""
SMOLLM = {"architectures": ["LlamaForCausalLM"], "rope_theta": 100_000}
SMOLLM_SPLITTER = {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]}


def ask(base_url, api_key, question="What is the capital of France?"):
    with openai.OpenAI(base_url=base_url, api_key=api_key, max_retries=0) as client:
        reply = client.chat.completions.create(
            model="any",
            messages=[{"role": "user", "content": question}],
            temperature=0,
            max_completion_tokens=8,
        )
    return reply.choices[0].message.content


def test_a_converted_model_answers_those_who_hold_the_key_until_the_block_ends():
    with serve(MODEL, context=256) as server:
        assert server.base_url.startswith("http://127.0.0.1:")
        assert server.context == 256
        assert "Paris" in ask(server.base_url, server.api_key)
        with pytest.raises(openai.AuthenticationError):
            ask(server.base_url, "another key")
        with pytest.raises(openai.BadRequestError, match="context size"):
            ask(server.base_url, server.api_key, "word " * 300)
        (child,) = [p for p in psutil.Process().children() if "child.py" in str(p.cmdline())]
        assert server.api_key not in str([child.cmdline(), child.environ()])
    assert not child.is_running()


def test_the_server_outlasts_ctrl_c_and_dies_with_a_killed_parent():
    with subprocess.Popen(
        [sys.executable, "-c", PARENT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as parent:
        base_url, api_key, *_ = json.loads(parent.stdout.readline())
        (child,) = psutil.Process(parent.pid).children()
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == "interrupted\n"
        assert "Paris" in ask(base_url, api_key)
        parent.kill()
    child.wait(timeout=20)
    with pytest.raises(openai.APIConnectionError):
        ask(base_url, api_key)


def test_a_broken_gguf_is_reported_in_the_words_of_llama_cpp(tmp_path):
    broken = tmp_path / "model.gguf"
    broken.write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"(?s)model\.gguf.*failed to load"), serve(str(broken)):
        pass


@pytest.mark.parametrize("name", ["model.gguf", "./a/b/model.gguf", "not a name", "a/b/c"])
def test_a_bad_name_is_refused_with_the_forms_that_work(name):
    with pytest.raises(InputError, match=r"owner/repo/file\.gguf"), serve(name):
        pass


@pytest.mark.parametrize(
    ("config", "splitter", "cause"),
    [
        ({"architectures": ["Qwen2ForCausalLM"]}, SMOLLM_SPLITTER, "Qwen2ForCausalLM"),
        (SMOLLM | {"rope_scaling": {"factor": 8}}, SMOLLM_SPLITTER, "rope_scaling"),
        (SMOLLM | {"architectures": ["SmolLM3ForCausalLM"]}, SMOLLM_SPLITTER, "another tokenizer"),
        (SMOLLM, {"type": "Metaspace"}, "another tokenizer"),
    ],
)
def test_a_model_that_would_convert_wrongly_is_refused(tmp_path, config, splitter, cause):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "tokenizer.json").write_text(json.dumps({"pre_tokenizer": splitter}))
    with pytest.raises(InputError, match=f"{cause}.*GGUF"):
        check_supported("owner/model", tmp_path)


def test_a_missing_extra_is_mended_by_path(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(InputError, match=r'xllamacpp.*pip install "\.\[local\]"'), serve(MODEL):
        pass
