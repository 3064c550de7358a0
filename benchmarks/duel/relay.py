"""A Chat Completions server on loopback whose replies are written by whoever watches its folder.

python relay.py serve DIR PORT    queues each request as a file, and bills it
python relay.py next DIR          waits for requests, and prints the part of each that is new
from relay import reply           reply(DIR, id, text="...", calls=[("tool", {"arg": ...})])
"""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PRICE = {"input": 5.0, "cached": 0.5, "output": 25.0}  # dollars per million tokens
CHARS_PER_TOKEN = 3.5
POLL_SECONDS, POLLS = 0.25, 1200
SCREENFUL = 28_000  # characters; a longer request is left in its file


def tokens(value):
    return int(len(json.dumps(value, ensure_ascii=False)) / CHARS_PER_TOKEN)


def spent(folder):
    ledger = Path(folder) / "ledger.jsonl"
    lines = ledger.read_text().splitlines() if ledger.exists() else []
    return sum(json.loads(line)["dollars"] for line in lines)


def publish(path, value):
    """The other side polls for the file, and must not find half of it."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(value))
    draft.replace(path)


def reply(folder, id, text="", calls=()):
    message = {"role": "assistant", "content": text or None}
    if calls:
        functions = [{"name": name, "arguments": json.dumps(args)} for name, args in calls]
        message["tool_calls"] = [
            {"id": f"call_{id}_{n}", "type": "function", "function": function}
            for n, function in enumerate(functions)
        ]
    publish(Path(folder) / f"{id}.reply", message)


def bill(request, seen, message):
    """An earlier request that this one continues counts as cached."""
    prompt = tokens([request["messages"], request.get("tools")])
    cached, output = tokens([seen, request.get("tools")]) if seen else 0, tokens(message)
    used = {"input": prompt - cached, "cached": cached, "output": output}
    dollars = sum(PRICE[kind] * count for kind, count in used.items()) / 1e6
    return {"prompt": prompt, "cached": cached, "output": output, "dollars": dollars}


def completion(id, message, billed):
    ending = "tool_calls" if message.get("tool_calls") else "stop"
    usage = {
        "prompt_tokens": billed["prompt"],
        "completion_tokens": billed["output"],
        "total_tokens": billed["prompt"] + billed["output"],
        "prompt_tokens_details": {"cached_tokens": billed["cached"]},
    }
    choice = {"index": 0, "message": message, "finish_reason": ending}
    head = {"id": str(id), "object": "chat.completion", "created": 0, "model": "relay"}
    return head | {"choices": [choice], "usage": usage}


def serve(folder, port):
    folder.mkdir(parents=True, exist_ok=True)
    lock, history = threading.Lock(), []

    def enqueue(request):
        messages = request["messages"]
        earlier = [
            (id, old)
            for id, old in history
            if len(old) < len(messages) and messages[: len(old)] == old
        ]
        follows, seen = max(earlier, key=lambda pair: len(pair[1]), default=(None, []))
        id = len(list(folder.glob("*.request"))) + 1
        history.append((id, messages))
        queued = {"follows": follows, "seen": len(seen), "body": request}
        publish(folder / f"{id}.request", queued)
        return id, seen

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                id, seen = enqueue(request)
            while not (folder / f"{id}.reply").exists():
                time.sleep(POLL_SECONDS)
            message = json.loads((folder / f"{id}.reply").read_text())
            billed = bill(request, seen, message)
            with lock, (folder / "ledger.jsonl").open("a") as ledger:
                print(json.dumps({"id": id, "at": time.time(), **billed}), file=ledger)
            data = json.dumps(completion(id, message, billed)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


def render(path, shown):
    """System prompts and tool lists that were printed before are named, not repeated."""
    request = json.loads(path.read_text())
    body, follows = request["body"], request["follows"]
    parts = [("tools", json.dumps(body["tools"]))] if "tools" in body and not follows else []
    parts += [
        (message["role"], message.get("content") or "")
        for message in body["messages"][request["seen"] :]
        if not (follows and message["role"] == "assistant")
    ]
    origin = f"continues {follows}" if follows else "new conversation"
    lines = [f"======== REQUEST {path.stem} ({origin})"]
    for kind, text in parts:
        again = kind in ("system", "tools") and shown.setdefault(text, path.stem) != path.stem
        lines.append(f"-------- {kind}\n" + (f"[as in request {shown[text]}]" if again else text))
    return "\n".join(lines)


def show_next(folder):
    for _ in range(POLLS):
        pending = [p for p in folder.glob("*.request") if not p.with_suffix(".reply").exists()]
        if pending:
            break
        if (folder / "done").exists():
            print(f"DONE. ${spent(folder):.2f} spent")
            return
        time.sleep(POLL_SECONDS)
    memory = folder / "shown.json"
    shown, left = json.loads(memory.read_text()) if memory.exists() else {}, SCREENFUL
    for path in sorted(pending, key=lambda path: int(path.stem)):
        text, file = render(path, shown), path.with_suffix(".txt")
        file.write_text(text)
        if len(text) < left:
            print(text)
            left -= len(text)
        else:
            print(f"======== REQUEST {path.stem}: {len(text)} characters; read {file}")
    memory.write_text(json.dumps(shown))
    print(f"======== {len(pending)} pending")


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        show_next(Path(sys.argv[2]))
