"""A gate attempt as text: for reviewers, for the person who approves it, and as its commit message."""

import textwrap

from evo2.core.text import single_line
from evo2.service.records import GateAttempt

TASK_SETS = {
    "work": "tasks from failed work",
    "done": "tasks from work that went well",
    "search": "search tasks",
    "select": "select tasks, which its author never saw",
}
FALLS = {"none": "", "chance": "; further runs did not confirm the fall", "real": "; further runs confirmed the fall"}
RAN = {"yes": "The new code ran in these trials.", "no": "The new code made no difference to any of these trials."}


def regression_lines(attempt: GateAttempt) -> list[str]:
    lines = [
        f"On {each.tasks} {TASK_SETS[name]}: {each.before:.1%} to {each.after:.1%} "
        f"({each.fixed} fixed, {each.broken} broken{FALLS[each.fall]}); "
        f"{each.tokens_before:,.0f} to {each.tokens_after:,.0f} tokens a task."
        for name, each in attempt.regression.items()
    ]
    return lines + ([RAN[attempt.ran]] if attempt.ran in RAN else [])


def review_lines(attempt: GateAttempt) -> list[str]:
    lines = []
    for review in attempt.reviews:
        remarks = [review.problem, *(f"{item}: {why}" for item, why in review.findings.items())]
        text = "; ".join(filter(None, remarks))
        lines.append(f"Review by the model {review.reviewer}: {review.verdict}{f' ({text})' if text else ''}.")
    return lines + [f"Approved by {attempt.approved_by}."] * bool(attempt.approved_by)


def commit_message(attempt: GateAttempt) -> str:
    """Return the message. A model's words are quoted, so that none can pass for evidence or for a trailer."""
    reason = "".join(char if char.isprintable() or char == "\n" else " " for char in attempt.reason).strip()
    first = single_line(reason.partition("\n")[0].partition(". ")[0], 200).rstrip(".")
    subject = textwrap.shorten(f"Harness: {first or f'attempt {attempt.number}'}", 72, placeholder="...")
    quoted = [textwrap.fill(line, 72, initial_indent="> ", subsequent_indent="> ") for line in reason.split("\n")]
    facts = [*attempt.origin, *regression_lines(attempt), *review_lines(attempt)]
    listed = [textwrap.fill(single_line(fact, 1500), 72, initial_indent="- ", subsequent_indent="  ") for fact in facts]
    trailers = [f"Evo2-Attempt: {attempt.number}", attempt.fingerprint and f"Evo2-Fingerprint: {attempt.fingerprint}"]
    parts = [subject, *("\n".join(filter(None, part)) for part in (quoted, listed, trailers))]
    return "\n\n".join(filter(None, parts)) + "\n"
