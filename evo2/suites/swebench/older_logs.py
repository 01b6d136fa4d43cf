"""pytest's verbose output, as the forks of swebench parse it.

Their rows list a test by its name up to the first space, while swebench 5's parser keeps the whole name.
"""

import re

STATUSES = ("FAILED", "PASSED", "SKIPPED", "ERROR", "XFAIL")


def without_colours(log: str) -> str:
    """Remove colour codes, and the control characters other than line ends."""
    return re.sub(r"\[\d+m|[\x01-\x09\x0b-\x1f]", "", log)


def verbose_statuses(log: str) -> dict[str, str]:
    """Return each test's status, which comes before its name or after it."""
    statuses = {}
    for line in log.split("\n"):
        words = (line.replace(" - ", " ") if line.startswith("FAILED") else line).split()
        if len(words) > 1 and line.startswith(STATUSES):
            statuses[words[1]] = words[0]
        elif len(words) > 1 and line.endswith(STATUSES):
            statuses[words[0]] = words[1]
    return statuses
