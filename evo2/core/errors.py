"""The errors that cross layers. Each message is one line: the cause, then the mend."""


class Evo2Error(Exception):
    """Root of all our errors."""


class BadInput(Evo2Error):
    """The user gave something that cannot work. Exit status 2."""


class Outage(Evo2Error):
    """A fault of ours or of the world, confirmed by the host. It never becomes a score. Exit status 3."""

    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting
        """Trying again at once cannot help, as with a refused key."""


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
    """A model refused one request because of what it held. The sender gets the error and may go on."""

    def __init__(self, message: str, *, status: int = 400, code: str = "invalid_request") -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class ContextOverflow(RequestRejected):
    """The request does not fit the model's context."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="context_length_exceeded")


def one_line(error: object, limit: int = 300) -> str:
    return " ".join(str(error).split())[:limit]
