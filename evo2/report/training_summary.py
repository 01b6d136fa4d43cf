"""Training and comparisons in a few plain lines, for the terminal and the report."""

from collections.abc import Iterator

from evo2.core.formatting import aligned, interval
from evo2.core.records import Interval
from evo2.report.result import CompareResult, Training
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
    """The first row holds the names."""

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
