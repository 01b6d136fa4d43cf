"""The addresses within a page. Each is what follows the `#`, and also names the part that the server is asked for."""

from urllib.parse import urlencode

from evo2.core.text import digest


def task_key(task: str) -> str:
    """Return a short name for a task, which is safe in an address."""
    return digest(task)[:8]


def trial_address(node: str, task: str, repeat: int, beside: str | None = None) -> str:
    """A trial beside that of the variant `beside`, or else of its nearest ancestor that ran the task."""
    return f"trial-{node}-{task_key(task)}-{repeat}" + (f"?{urlencode({'with': beside})}" if beside else "")


def compare_address(before: str, after: str) -> str:
    """The comparison of two variants."""
    return f"compare?{urlencode({'from': before, 'to': after})}"


def trials_address(**filters: str) -> str:
    """The list of trials under these filters, which script/trials.js defines."""
    return f"trials?{urlencode({name: value for name, value in filters.items() if value})}"
