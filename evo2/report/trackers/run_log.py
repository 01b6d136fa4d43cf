"""What a tracker is told about a run: its scores and spending as they come, and its tree and winner at the end."""

from collections.abc import Mapping

from evo2.core.formatting import model_name
from evo2.core.paths import write_atomically
from evo2.core.records import SEED, Node, Record
from evo2.core.registry import plugin_label
from evo2.core.secrets import check_no_secret
from evo2.core.text import Json, single_line
from evo2.report.result import AnyResult, EvalResult, SearchResult, read_result
from evo2.report.trackers.clients import TRACKERS
from evo2.store.run import RunStore

TREE_COLUMNS = ("id", "parent", "donor", "origin", "score", "exact", "tasks", "tokens_per_task")


class Logged(Record):
    """What a tracker already has, so that a resumed run goes on with the same curves."""

    run_id: str = ""
    variants: list[str] = []


class RunLog:
    """One run, as it is logged to the tracker of this name."""

    def __init__(self, run: RunStore, name: str) -> None:
        logs = run.folder / "logs"
        self._run, self._path, self._stamp = run, logs / f"{name}.json", ""
        logged = Logged.model_validate_json(self._path.read_bytes()) if self._path.exists() else Logged()
        self._tracker = TRACKERS[name](run.folder.resolve().name, logs, _settings(run), logged.run_id)
        self._variants = list(logged.variants) if self._tracker.run_id == logged.run_id else []
        self._save()

    def update(self) -> None:
        """Log what has changed: each newly scored variant by its count, and the rest by the count of trials."""
        if (stamp := self._run.stamp()) == self._stamp:
            return
        result = read_result(self._run)
        known = set(self._variants)
        for node in result.nodes if isinstance(result, SearchResult) else []:
            if node.score is not None and node.id not in known:
                metrics = {"score": node.score, "tokens_per_task": node.tokens_per_task}
                self._tracker.log(_numbers("variant", metrics), "variants", len(self._variants))
                self._variants.append(node.id)
        self._tracker.log(_metrics(result), "trials", self._run.trial_count())
        self._stamp = stamp
        self._save()

    def finish(self) -> None:
        """Log the last changes, with a search's tree and the diff from the seed harness to its winner."""
        self.update()
        run, result = self._run, read_result(self._run)
        try:
            if isinstance(result, SearchResult):
                self._tracker.save_table("tree", [_tree_row(node, result) for node in result.nodes])
                nodes = {node.id: node for node in result.nodes}
                if (winner := result.verdict.winner) and winner != SEED:
                    self._tracker.save_text("winner.diff", _diff(run, nodes[SEED], nodes[winner]))
        finally:
            self._tracker.close(failed=result.stopped in (None, "error", "interrupted", "killed", "outage"))

    def _save(self) -> None:
        write_atomically(
            self._path, Logged(run_id=self._tracker.run_id, variants=self._variants).model_dump_json().encode()
        )


def _settings(run: RunStore) -> Json:
    """Return the settings that tell runs apart. A command, an address or a model's params may hold a key."""
    config = run.state.config
    settings = {
        "command": run.state.identity["command"],
        "harness": config.harness.rpartition("/")[2],
        "executor": model_name(config.executor.model or "command"),
        "suite": plugin_label(config.tasks.suite),
        "repeats": config.tasks.repeats,
        "seed": config.seed,
    }
    if run.state.kind == "search":
        evolver, method = config.evolver_model.model or "command", config.search.method
        settings |= {"evolver": model_name(evolver), "method": method.rpartition(":")[2]}
    return settings


def _metrics(result: AnyResult) -> dict[str, float]:
    metrics = _numbers("spent", {**vars(result.usage), "tokens": result.usage.tokens})
    if isinstance(result, EvalResult):
        metrics |= _numbers("eval", vars(result))
        metrics |= _numbers("against", vars(result.against)) if result.against else {}
    if isinstance(result, SearchResult):
        scores = [node.score for node in result.nodes if node.score is not None]
        done = sum(iteration.done for iteration in result.iterations)
        metrics |= _numbers("search", {"best_score": max(scores, default=None), "iterations": done})
        metrics |= _numbers("verdict", vars(result.verdict)) if result.verdict.tasks else {}
        metrics |= _numbers("verdict/cost", vars(result.verdict.cost)) if result.verdict.cost else {}
    return metrics


def _numbers(group: str, values: Mapping[str, object]) -> dict[str, float]:
    return {f"{group}/{name}": float(value) for name, value in values.items() if isinstance(value, int | float)}


def _tree_row(node: Node, result: SearchResult) -> Json:
    finals = {"select_score": result.verdict.select.get(node.id), "winner": node.id == result.verdict.winner}
    return {**{name: getattr(node, name) for name in TREE_COLUMNS}, **finals, "reason": single_line(node.reason, 500)}


def _diff(run: RunStore, seed: Node, winner: Node) -> str:
    """Return the winner's diff. Raises BadInput if it could quote a secret of the seed harness."""
    check_no_secret(run.harnesses.load(seed.commit).files, run.state.config.not_secret, "sent to a tracker")
    return run.harnesses.patch(seed.commit, winner.commit).decode(errors="replace")
