"""The training of an evolver or an agent, and comparisons of evolvers, as plain lines, tables and curves."""

from collections.abc import Iterator

from evo2.core.formatting import aligned, interval
from evo2.core.records import Interval
from evo2.report.charts import Curve, Series, curve, loss_curve
from evo2.report.result import AgentResult, CompareResult, Training
from evo2.train.agent.records import HeldOutEval
from evo2.train.records import EvolverScore, ExampleKind, WarmStart, role_metrics

KINDS: dict[ExampleKind, str] = {"a": "Type A", "b": "Type B", "reflect": "Reflector"}
ROWS = {
    "valid": "Apply, start and change behaviour",
    "harmless": "and do not lower the score",
    "better": "and raise it",
    "reward": "Mean reward",
    "reward_over_previous": "over the evolver before",
    "held_out_gain": "Held-out gain, in points",
}
STAGES = {"untrained": "Untrained", "sft": "After SFT", "grpo": "After GRPO"}


def training_lines(training: Training) -> Iterator[str]:
    if warm := training.warm_start:
        counts = ", ".join(f"{warm.examples.get(kind, 0)} {name}" for kind, name in KINDS.items())
        yield warm_start_line(warm, f"{counts} examples")
    for number in sorted({step.round for step in training.steps}):
        steps = [step for step in training.steps if step.round == number]
        yield f"Round {number}: {len(steps)} steps, {sum(bool(step.adapter) for step in steps)} with an update."
        for role in ("proposer", "reflector"):
            groups = [group for step in steps for group in step.groups if group.role == role]
            if groups and (figures := role_metrics(groups)).reward is not None:
                yield (
                    f"  {role.capitalize()}: mean reward {figures.reward:+.3f}, {figures.valid:.0%} valid, "
                    f"{figures.truncated:.0%} cut off, {figures.flat:.0%} of groups flat."
                )
    yield f"Adapter in use: {training.adapter}" if training.adapter else "No adapter has been promoted."


def standings_table(standings: list[EvolverScore]) -> list[list[str]]:
    """Return a column for each evolver, with their names as the first row."""

    def cell(key: str, value: Interval | None) -> str:
        scale, form = (1, "+.2f") if "reward" in key else (100, "+.1f") if "gain" in key else (1, ".0%")
        return interval(value, form, scale)

    rows = [[title, *(cell(key, getattr(each, key)) for each in standings)] for key, title in ROWS.items()]
    return [["", *(each.name for each in standings)], *rows]


def comparison_lines(result: CompareResult) -> Iterator[str]:
    if not result.standings:
        yield "The comparison is not finished."
        return
    yield from aligned(standings_table(result.standings))
    yield f"Each wrote {result.standings[0].replies} edits to {result.parents} parents. Intervals are 95%."
    for each in result.standings:
        if each.faults:
            yield f"Refused of {each.name}: " + ", ".join(f"{count} {fault}" for fault, count in each.faults.items())


def warm_start_line(warm: WarmStart, examples: str) -> str:
    loss = f" The loss went from {warm.losses[0]:.3g} to {warm.losses[-1]:.3g}." if warm.losses else ""
    return f"Warm start: {examples}, written by {', '.join(warm.teachers)}.{loss}"


def evaluation_table(exams: list[HeldOutEval]) -> list[list[str]]:
    """Return a column for each test-set evaluation, with the column names as the first row."""

    def gain(evaluation: HeldOutEval) -> str:
        return f"{interval(evaluation.gain)}, p = {evaluation.p:.2g}" if evaluation.gain else "-"

    plays = [evaluation.play for evaluation in exams]
    return [
        [f"On {plays[0].episodes} test episodes", *(STAGES[evaluation.stage] for evaluation in exams)],
        ["Success", *(f"{play.success:.1%}" for play in plays)],
        ["Points over the one before (95%)", *map(gain, exams)],
        ["Valid actions", *("-" if play.valid is None else f"{play.valid:.1%}" for play in plays)],
        ["Harness calls an episode", *(f"{play.harness_calls:.2f}" for play in plays)],
        ["Steps an episode", *(f"{play.steps:.1f}" for play in plays)],
        *(
            [f"Success on {kind} ({count})", *(f"{evaluation.by_kind[kind][0]:.1%}" for evaluation in exams)]
            for kind, (_, count) in exams[0].by_kind.items()
        ),
    ]


def agent_lines(result: AgentResult) -> Iterator[str]:
    for stage, title in (("learn", "Learning"), ("grpo", "GRPO")):
        if plays := [batch.play for batch in result.batches if batch.stage == stage and batch.play]:
            episodes = sum(play.episodes for play in plays)
            success = sum(play.success * play.episodes for play in plays) / episodes
            updates = f", {sum(bool(batch.adapter) for batch in result.batches)} with an update" * (stage == "grpo")
            yield f"{title}: {len(plays)} batches{updates}; {success:.1%} of {episodes:,} episodes succeeded."
    if warm := result.warm_start:
        counts = ", ".join(f"{count:,} {kind}s" for kind, count in warm.examples.items())
        yield warm_start_line(warm, counts)
    if result.experience_sizes:
        sizes = result.experience_sizes[-1]
        yield (
            f"Experience: {sizes['general']} general skills, {sizes['task']} task skills, {sizes['mistake']} mistakes "
            f"and the places of {sizes['places']} things."
        )
    if result.consolidations:
        failed = result.failed_consolidations
        why = f" {len(failed)} failed, and their notes were kept; the last: {failed[-1]}." if failed else ""
        yield f"Consolidations: {result.consolidations}.{why}"
    if result.looks > 1:
        yield f"This run was extended, and has had {result.looks} test evaluations after GRPO."


def agent_curves(result: AgentResult) -> list[Curve]:
    success, calls, valid, reward, growth = (Series() for _ in range(5))
    plays = [(batch, batch.play) for batch in result.batches if batch.play]
    verbs = sorted({verb for _, play in plays for verb in play.calls})
    for batch, play in plays:
        stage = "learning" if batch.stage == "learn" else "GRPO"
        points = [(success, stage, play.success), (valid, stage, play.valid), (calls, "all", play.harness_calls)]
        points += [(calls, verb, play.calls.get(verb, 0)) for verb in verbs]
        points += [(reward, "reward", batch.reward), (reward, "weight of diversity", batch.diversity)]
        for series, name, value in points:
            if value is not None:
                series.setdefault(name, []).append((batch.number, value))
    for number, sizes in enumerate(result.experience_sizes):
        for name, size in sizes.items():
            growth.setdefault(name, []).append((number, size))
    share, plain = "{:.0%}".format, "{:.3g}".format
    curves = [
        curve("Success", success, (0, 1), share, "batch"),
        curve("Harness calls an episode", calls, (0, 1), plain, "batch"),
        curve("Entries in Experience", growth, (0, 5), plain, "batch"),
        curve("Valid actions", valid, (0, 1), share, "batch"),
        curve("Mean reward", reward, (0, 1), plain, "batch"),
        loss_curve(result.warm_start.losses if result.warm_start else []),
    ]
    return list(filter(None, curves))
