"""Errors whose message is written for the user: the cause, then the fix."""


class MetaoptError(Exception):
    """The command line prints the message alone, with no traceback."""


class InputError(MetaoptError):
    """A file, a setting or an argument is wrong."""


class UsageError(InputError):
    """Arguments that do not go together."""


class ProviderError(MetaoptError):
    """A model provider cannot be used for now. The run stops, and can be continued."""


class OutageError(ProviderError):
    """Versions of the agent that worked now fail too. The run stops, and can be continued."""


class BudgetTooSmall(InputError):
    """The budget cannot buy one judged edit. The message gives the budget that can."""


class RequestRejected(MetaoptError):
    """The provider refused one request for what it held. Others may still succeed."""


class ContextOverflow(RequestRejected):
    """The request is longer than the model's context window."""


class GraderError(MetaoptError):
    """The fitness gave no usable grade. Never a pass and never a failure."""


class UnusableReplies(GraderError):
    """A job cannot go on with the replies in `scopes`, so its next start asks for new ones."""

    def __init__(self, message: str, scopes: list[str]) -> None:
        super().__init__(message)
        self.scopes = scopes


class BudgetExhausted(MetaoptError):
    """The next step does not fit in the budget."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"the budget of {limit} is spent")
        self.limit = limit


class Interrupted(KeyboardInterrupt):
    """By Ctrl-C or SIGTERM, with everything so far recorded."""

    def __init__(self, signal: int) -> None:
        super().__init__()
        self.signal = signal
