"""The errors that cross layers. Each message is one line: the cause, then the fix."""


class Evo2Error(Exception):
    """The base class of every error that Evo2 raises on purpose."""


class BadInput(Evo2Error):
    """The user gave something that cannot work. Exit status 2."""


class Outage(Evo2Error):
    """A server, the host or Evo2 failed, and the harness is not to blame. It never becomes a score. Exit status 3."""

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting
        """Whether it is useless to try again at once, as with a refused key."""


class NodeLost(Outage):
    """A machine of the cluster is gone. Its trials run again on another."""


class BudgetReached(Evo2Error):
    """The next paid call would pass the campaign's budget."""


class Saturated(BudgetReached):
    """More budget has stopped buying gain, and the user has asked to stop there."""


class Stopped(Evo2Error):
    """The campaign is ending, so this piece of work is dropped, not scored."""


class SandboxLost(Evo2Error):
    """A sandbox ended or broke the protocol, and the host found no outage. It counts against the code inside."""

    def __init__(self, message: str, *, over_limit: bool = False) -> None:
        super().__init__(message)
        self.over_limit = over_limit


class RequestRejected(Evo2Error):
    """A model refused a request for its content. The sender gets the message, the HTTP `status` and the `code`."""

    def __init__(self, message: str, *, status: int = 400, code: str = "invalid_request") -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class ContextOverflow(RequestRejected):
    """The request does not fit the model's context."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="context_length_exceeded")


def one_line(error: object, limit: int = 300) -> str:
    """The start of an error or a text, on one line."""
    return " ".join(str(error).split())[:limit]
