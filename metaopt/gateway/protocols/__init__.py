"""The wire formats, one module each. They know nothing of budgets, retries or records."""

from metaopt.gateway.protocols.anthropic import COUNT_MESSAGE_TOKENS, MESSAGES
from metaopt.gateway.protocols.base import Body, Endpoint, ModelApi
from metaopt.gateway.protocols.chat import CHAT, EMBEDDINGS
from metaopt.gateway.protocols.gemini import GEMINI, GEMINI_EXTRAS
from metaopt.gateway.protocols.responses import RESPONSES, RESPONSES_EXTRAS

APIS: dict[str, ModelApi] = {api.key: api for api in (CHAT, RESPONSES, MESSAGES, GEMINI)}
ENDPOINTS: dict[str, Endpoint] = {
    endpoint.name: endpoint
    for endpoint in (
        *APIS.values(),
        EMBEDDINGS,
        COUNT_MESSAGE_TOKENS,
        *RESPONSES_EXTRAS,
        *GEMINI_EXTRAS,
    )
}

__all__ = [
    "APIS",
    "CHAT",
    "EMBEDDINGS",
    "ENDPOINTS",
    "GEMINI",
    "MESSAGES",
    "RESPONSES",
    "Body",
    "Endpoint",
    "ModelApi",
]
