"""Reading a finished trial as the steps that the agent took."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pydantic import BaseModel, PositiveInt

from evo2.core.records import Trace, Trial
from evo2.suites.rows import check_row
from evo2.traces.timeline import timeline
from evo2.train.agent.records import EpisodeStats


@dataclass(frozen=True)
class AgentStep:
    action: str
    valid: bool = True
    result: str = ""


class CountedSteps(BaseModel):
    moves: list[AgentStep]
    limit: PositiveInt


@dataclass(frozen=True)
class PlayedEpisode:
    trial: Trial
    trace: Trace
    moves: list[AgentStep]
    limit: int
    """The most steps that it could take."""

    @property
    def solved(self) -> bool:
        return self.trial.score == 1


def read_episode(trial: Trial, trace: Trace, max_calls: int) -> PlayedEpisode:
    """Take the steps from the grade's state if the suite gives `moves` and `limit`. Otherwise each call is a step."""
    if "moves" in trace.state:
        counted = check_row(f"the state in the grade of {trial.task}", trace.state, CountedSteps, "fix the suite")
        return PlayedEpisode(trial, trace, counted.moves, counted.limit)
    moves = []
    for turn in timeline(trace).turns:
        used = [f"{use.name} {json.dumps(use.arguments)}" for use in turn.uses]
        is_valid = not (turn.error or turn.reply.truncated or any(use.offered is False for use in turn.uses))
        result = " ".join(use.result for use in turn.uses)
        moves.append(AgentStep("; ".join(used) or f"say {turn.reply.text}", is_valid, result))
    return PlayedEpisode(trial, trace, moves, max_calls)


def episode_stats(episodes: Sequence[PlayedEpisode]) -> EpisodeStats:
    moves = [move for each in episodes for move in each.moves]
    calls = sum((Counter(each.trace.journal.calls) for each in episodes), Counter[str]())
    return EpisodeStats(
        episodes=len(episodes),
        success=fmean(each.trial.score or 0 for each in episodes),
        steps=len(moves) / len(episodes),
        valid=fmean(move.valid for move in moves) if moves else None,
        calls={verb: calls[verb] / len(episodes) for verb in sorted(calls)},
    )
