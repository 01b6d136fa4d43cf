"""An agent's run in a few plain lines, a table and curves."""

from collections.abc import Iterator

from evo2.core.formatting import interval
from evo2.report.curves import Curve, Series, curve, loss_curve
from evo2.report.result import AgentResult
from evo2.report.training_summary import warm_start_line
from evo2.train.agent.records import HeldOutEval

STAGES = {"untrained": "Untrained", "sft": "After SFT", "grpo": "After GRPO"}


def exam_table(exams: list[HeldOutEval]) -> list[list[str]]:
    """The first row holds the names."""

    def gain(exam: HeldOutEval) -> str:
        return f"{interval(exam.gain)}, p = {exam.p:.2g}" if exam.gain else "-"

    plays = [exam.play for exam in exams]
    return [
        [f"On {plays[0].episodes} test episodes", *(STAGES[exam.stage] for exam in exams)],
        ["Success", *(f"{play.success:.1%}" for play in plays)],
        ["Points over the one before (95%)", *map(gain, exams)],
        ["Valid actions", *("-" if play.valid is None else f"{play.valid:.1%}" for play in plays)],
        ["Harness calls an episode", *(f"{play.harness_calls:.2f}" for play in plays)],
        ["Steps an episode", *(f"{play.steps:.1f}" for play in plays)],
        *(
            [f"Success on {kind} ({count})", *(f"{exam.by_kind[kind][0]:.1%}" for exam in exams)]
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
        yield f"This run was extended, and has had {result.looks} exams after GRPO."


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
    share, number_ = "{:.0%}".format, "{:.3g}".format
    curves = [
        curve("Success", success, (0, 1), share, "batch"),
        curve("Harness calls an episode", calls, (0, 1), number_, "batch"),
        curve("Entries in Experience", growth, (0, 5), number_, "batch"),
        curve("Valid actions", valid, (0, 1), share, "batch"),
        curve("Mean reward", reward, (0, 1), number_, "batch"),
        loss_curve(result.warm_start.losses if result.warm_start else []),
    ]
    return list(filter(None, curves))
