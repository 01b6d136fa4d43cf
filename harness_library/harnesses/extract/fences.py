"""Taking code out of a chat reply."""

import re


def extract_code(reply: str) -> str:
    """The first fence that defines something, even if the reply was cut off inside it."""
    blocks: list[str] = re.findall(r"```[^\n]*\n(.*?)(?:```|\Z)", reply, re.DOTALL)
    defining = [block for block in blocks if re.search(r"^\s*(def|class) ", block, re.MULTILINE)]
    return (defining or blocks or [reply])[0]
