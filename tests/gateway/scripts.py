"""Scripts for a provider, and calls to make through the gateway."""

from metaopt.chat import Reply

HELLO = [{"role": "user", "content": "hello"}]


def in_turn(*replies):
    queue = list(replies)
    return lambda request: queue.pop(0) if len(queue) > 1 else queue[0]


def is_control(request):
    return "Say OK" in str(request)


def unless_control(*replies):
    script = in_turn(*replies)
    return lambda request: "OK" if is_control(request) else script(request)


def own(_, caller):
    return caller.chat("default", HELLO)


async def as_agent(_, caller):
    (choice,) = (await caller.request("chat/completions", {"messages": HELLO}))["choices"]
    message = choice["message"]
    return Reply(message["content"], message, choice["finish_reason"] == "length")
