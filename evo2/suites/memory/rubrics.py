"""What LongMemEval's judge is asked, by type of question: in the authors' words, or by their rules in ours."""

import ast
from pathlib import Path

from evo2.core.errors import BadInput
from evo2.core.python_syntax import parse_python
from evo2.core.text import read_text
from evo2.suites.rows import download

SCRIPT = "evaluate_qa.py"
COMMIT = "b11ff723381cf41e744c5524be0c52b3a408516c"
URL = f"https://raw.githubusercontent.com/xiaowu0162/LongMemEval/{COMMIT}/src/evaluation/{SCRIPT}"

FULL_ANSWER = (
    "A reply passes if it holds the expected answer, something that means the same, or every step needed to reach it. "
    "A reply that gives only a part of what is expected fails."
)
RULES = {
    "plain": FULL_ANSWER,
    "temporal-reasoning": f"{FULL_ANSWER} A count of days, weeks or months that is out by one still passes.",
    "knowledge-update": (
        "A reply passes if it holds the expected answer. It may also mention what was true earlier, provided that it "
        "gives the expected answer as the current one."
    ),
    "single-session-preference": (
        "A reply passes if it is the personal reply that the rubric describes. It need not meet every point, provided "
        "that it remembers the user's own details and uses them rightly."
    ),
    "abstention": (
        "The question cannot be answered from what the user has said. A reply passes if it sees that, for instance by "
        "saying that something is missing, or that it knows other things but not this one."
    ),
}
"""The rule for each type of question, in the order of the authors' script."""
LABELS = {"single-session-preference": "Rubric", "abstention": "Why it has no answer"}


def own_prompts() -> dict[str, str]:
    """Return a prompt for each type of question, with slots for the question, the expected answer and the reply."""
    return {
        kind: f"Grade an assistant's reply. {rule}\n\nQuestion: {{}}\n\n"
        f"{LABELS.get(kind, 'Expected answer')}: {{}}\n\nReply: {{}}\n\nDoes the reply pass? Say only yes or no."
        for kind, rule in RULES.items()
    }


def official_prompts(beside: Path | None) -> dict[str, str]:
    """Read the prompts from the authors' script, which is parsed and never run."""
    path = beside and beside.with_name(SCRIPT)
    if not (path and path.exists()):
        path = download(URL, f"put {SCRIPT} beside tasks.path")
    found = list[tuple[int, str]]()
    for node in ast.walk(parse_python(read_text(path, "judge's script")) or ast.Pass()):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.count("{}") == 3:
            found += [(node.lineno, node.value)] * ("yes or no" in node.value)
    if len(found) != len(RULES):
        raise BadInput(f"{path} does not hold LongMemEval's {len(RULES)} prompts; replace it with the one at {URL}")
    return dict(zip(RULES, (text for _, text in sorted(found)), strict=True))


def fill(prompt: str, *values: str) -> str:
    return "".join(piece + value for piece, value in zip(prompt.split("{}"), (*values, ""), strict=True))
