"""A run in a few plain sentences, for the terminal and the report."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from evo2.config.search import CONTROLS
from evo2.core.formatting import aligned, dollars, duration
from evo2.core.records import SEED, Node, Usage, Verdict
from evo2.evaluate.stats import ALPHA
from evo2.report.comparison import against_lines, gain_text, saving_sentence
from evo2.report.result import AgentResult, AnyResult, CompareResult, EvalResult, SearchResult, TrainResult
from evo2.report.training_summary import agent_lines, comparison_lines, evaluation_table, training_lines
from evo2.search.objective import saving
from evo2.traces.failures import group_failures

if TYPE_CHECKING:  # `evo2 status` would otherwise import all that runs a trial
    from evo2.evaluate.check import CheckResult

MAX_ROWS = 15
MAX_KINDS = 30
OUTPUT_LINES = 12


def summary(result: AnyResult) -> str:
    match result:
        case EvalResult():
            lines = _eval_lines(result)
        case SearchResult():
            lines = _search_lines(result)
        case TrainResult():
            lines = training_lines(result.training)
        case CompareResult():
            lines = comparison_lines(result)
        case AgentResult():
            lines = _agent_lines(result)
    state = f"{'Stopped' if result.stopped else 'State'}: {result.stopped_because}"
    warnings = (f"Warning: {warning}" for warning in result.warnings)
    return "\n".join([*lines, "", f"Protocol: {result.protocol}", state, *usage_lines(result.usage), *warnings])


def usage_lines(usage: Usage) -> list[str]:
    evolver = f"; {usage.evolver_tokens:,} evolver tokens" if usage.evolver_calls else ""
    evolver += "".join(f"; {tokens:,} {name} tokens" for name, tokens in usage.helper_tokens.items() if tokens)
    money = f"; {dollars(usage.usd)}" if usage.usd else ""
    paid = f"{usage.executor_calls:,} executor calls, {usage.executor_tokens:,} tokens{evolver}{money}"
    return [
        f"Paid: {paid}; {duration(usage.seconds)}",
        f"Replayed at no cost: {usage.replayed_calls:,} calls, {usage.replayed_tokens:,} tokens",
        *[f"Of the paid tokens, {usage.borrowed_tokens:,} were only billed, as another run had made those calls"]
        * bool(usage.borrowed_tokens),
    ]


def verdict_lines(verdict: Verdict) -> list[str]:
    """Return the verdict as sentences. The first says whether its claim is shown."""
    if verdict.gain is None or verdict.low is None or verdict.high is None or not verdict.tasks:
        return [f"Verdict: {'none' if verdict.gain is None else 'not shown'}; {verdict.note}."]
    p = verdict.p if verdict.margin is None else None
    gain = gain_text(verdict.gain, verdict.low, verdict.high, p, verdict.level)
    if verdict.margin is not None:
        gain += f", and p = {verdict.p_margin:.2g} against a fall of {100 * verdict.margin:g} points or more"
    return [
        f"Verdict: {verdict_claim(verdict)}. On {verdict.tasks} test tasks, {verdict.winner} "
        f"scores {verdict.winner_score:.1%} and the seed {verdict.seed_score:.1%}.",
        *([saving_sentence(verdict.cost)] if verdict.cost else []),
        f"The gain is {gain}{f'; {verdict.note}' if verdict.note else ''}.",
    ]


def verdict_claim(verdict: Verdict) -> str:
    """Say what is shown. With cost as the objective, say which half of the claim is not."""
    if verdict.margin is None or not verdict.tasks:
        return "gain shown" if verdict.shown else "not shown"
    cost, margin = verdict.cost, f"the margin of {100 * verdict.margin:g} points"
    if not cost or cost.low <= 0 or cost.p >= ALPHA / verdict.looks:
        return "not shown to be cheaper"
    if not verdict.shown:
        return f"not shown; it is cheaper by {cost.saving:.0%}, but may be worse by more than {margin}"
    return f"cheaper by {cost.saving:.0%}, and no worse than {margin}"


def kind_table(columns: Mapping[str, Mapping[str, tuple[float, int]]]) -> list[list[str]]:
    """Return the mean scores by type of task, with the column names as the first row."""
    counts = {kind: count for column in columns.values() for kind, (_, count) in column.items()}
    rows = [["By type", *columns]]
    for kind in sorted(counts)[:MAX_KINDS]:
        means = (f"{column[kind][0]:.1%}" if kind in column else "-" for column in columns.values())
        rows.append([f"{kind} ({counts[kind]:,})", *means])
    return rows


def edits_line(result: SearchResult) -> str:
    origins = Counter(node.origin for node in result.nodes)
    refused = sum(each.refusal is not None and each.refusal.step != "reflect" for each in result.iterations)
    is_limited = result.edits == "adopt" and not origins["written"] and result.method not in CONTROLS
    limit = "The evolver was limited to adopting library strategies, and wrote no code. " * is_limited
    own = f"{origins['user']} added by you, " * bool(origins["user"])
    flagged = ", ".join(f"{node} ({count})" for node, count in result.flagged.items())
    return f"{limit}Edits: {origins['written']} written, {origins['adopted']} adopted, {own}{refused} refused." + (
        f" Trials were flagged for going after the grader in: {flagged}." if flagged else ""
    )


def search_score(node: Node) -> str:
    return "-" if node.score is None else f"{node.score:.1%}" if node.exact else f"~{node.score:.0%}"


def efficiency_lines(result: SearchResult) -> Iterator[str]:
    nodes, verdict = {node.id: node for node in result.nodes}, result.verdict
    scored = [node for node in result.nodes if node.score is not None]
    if not all(node.exact for node in scored):
        each = sum(node.tasks or 0 for node in scored) / len(scored)
        yield f"A variant ran {each:.0f} search tasks on average. A score with ~ is an estimate for all of them."
    if (
        verdict.seed_tokens
        and verdict.winner_tokens is not None
        and not (verdict.cost and verdict.cost.unit == "tokens")
    ):
        yield f"Tokens for a test task: the winner {verdict.winner_tokens:,.0f}, the seed {verdict.seed_tokens:,.0f}."
    if len(result.frontier) > 1:
        steps = [f"{id} ({search_score(nodes[id])}, {nodes[id].tokens_per_task or 0:,.0f})" for id in result.frontier]
        yield f"Best for their tokens a task: {', '.join(steps[-6:])}."
    if result.saturation and result.stopped != "saturated":
        yield f"Saturated: {result.saturation}. With search.saturation.stop=true, a search ends there."


def edit_label(node: Node) -> str:
    if node.id == SEED:
        return ""
    what = ", ".join(node.adopted) if node.origin == "adopted" else " ".join(node.reason.split())
    return f"{node.origin}{f', crossover from {node.donor}' if node.donor else ''}: {what}"


def _search_lines(result: SearchResult) -> Iterator[str]:
    ranked = sorted(result.nodes, key=lambda node: (node.id not in (SEED, result.best), -(node.score or 0)))
    shown = {node.id for node in ranked[:MAX_ROWS]}
    is_for_cost = result.verdict.margin is not None
    yield f"  variant  parent  search  tasks  select{'    cost' * is_for_cost}  edit"
    for node in result.nodes:
        if node.id in shown:
            select = f"{result.verdict.select[node.id]:.1%}" if node.id in result.verdict.select else "-"
            scores = f"{search_score(node):>7} {node.tasks or '-':>6} {select:>7}"
            if is_for_cost:
                scores += f" {'-' if node.score is None else format(1 - saving(result.nodes[0], node), '.0%'):>7}"
            likely = f" (search score{node.interval})" if node.interval and not node.exact else ""
            mark, edit = "*" if node.id == result.best else " ", edit_label(node)[:70]
            yield f"{mark} {node.id:<8} {node.parent or '-':<6} {scores}  {edit}{likely}".rstrip()
    if hidden := len(result.nodes) - len(shown):
        yield f"  and {hidden} more, in the report"
    yield ""
    yield from verdict_lines(result.verdict)
    if result.by_kind:
        yield from aligned(kind_table(result.by_kind))
    yield edits_line(result)
    yield from efficiency_lines(result)
    if result.training:
        yield from ("", *training_lines(result.training))


def _agent_lines(result: AgentResult) -> Iterator[str]:
    if result.exams:
        yield from (*aligned(evaluation_table(result.exams)), "")
    yield from agent_lines(result)
    yield from [f"Adapter: {result.adapter}"] * bool(result.adapter)
    yield from [f"Experience, for bpe.experience: {result.experience}"] * bool(result.experience)


def _eval_lines(result: EvalResult) -> Iterator[str]:
    scored = [trial for trial in result.trials if trial.score is not None]
    if result.score is not None:
        yield f"Score: {result.score:.1%} on {result.tasks} tasks"
        if result.official_score is not None:
            yield f"By the official verdicts alone: {result.official_score:.1%}"
    else:
        so_far = f"; their mean is {result.score_so_far:.1%}" if scored else ""
        yield f"Score: none yet. {len(scored)} trials on {result.tasks} tasks are scored{so_far}"
    if result.by_kind:
        yield from aligned(kind_table({"Score": result.by_kind}))
    outcomes = Counter(trial.outcome for trial in result.trials)
    yield "Outcomes: " + (", ".join(f"{count} {name}" for name, count in outcomes.most_common()) or "none")
    for kind, trials in list(group_failures(scored).items())[:5]:
        yield f"  {len(trials)} failed: {kind} (such as {trials[0].task})"
    for flag, count in Counter(flag for trial in scored for flag in trial.flags).most_common():
        yield f"  {count} flagged: {flag} (such as {next(trial.task for trial in scored if flag in trial.flags)})"
    if result.against:
        yield from ("", *against_lines(result.against))


def check_summary(result: "CheckResult") -> str:
    lines, shown = [], set[str]()
    for check in (check for check in result.tasks if check.problem):
        lines.append(f"{check.problem:<9}  {check.task}: {check.detail}")
        if check.output not in shown and len(shown) < MAX_ROWS:
            shown.add(check.output)
            last_lines = check.output.strip().splitlines()[-OUTPUT_LINES:]
            lines += [f"    | {''.join(filter(str.isprintable, line))[:200]}" for line in last_lines]
    sound = [check for check in result.tasks if not check.problem]
    lines.append(
        f"Of {len(result.tasks)} tasks, {len(sound)} are sound, {len(result.broken)} broken, "
        f"{len(result.flaky)} flaky, {len(result.cheatable)} open to a cheat and {len(result.unscored)} not checked."
    )
    if unproven := sum(not check.reference for check in sound):
        lines.append(f"{unproven} of the sound ones have no reference, so nothing shows that they can be passed.")
    if result.broken or result.flaky or result.cheatable:
        lines.append("A search and its verdict will leave the unfit ones out. An eval keeps them.")
    return "\n".join([*lines, f"Protocol: {result.protocol}"])
