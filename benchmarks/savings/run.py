"""What replay and racing save on every edit of two real searches. Usage: run.py FOLDER [key.path=value ...]

One search is made here, by the 360M model adopting strategies. The other is the one in ../written_edits.
"""

import json
import sys
from pathlib import Path

import evo2
from evo2.report.summary import verdict_lines
from evo2.search.tree import Tree
from evo2.store.run import RunStore

HERE = Path(__file__).resolve().parent


def search(out, **settings):
    sets = [f"{key.replace('__', '.')}={json.dumps(value, default=str)}" for key, value in settings.items()]
    campaign = evo2.load_campaign(HERE / "campaign.yaml", [*sys.argv[2:], *sets])
    return evo2.run_search(campaign, out, on_progress=lambda news: news.message and print(news.message, flush=True))


def recorded_edits(adopting):
    """The two trees, grown side by side from their common seed."""
    lines = (HERE.parent / "written_edits/exchanges.jsonl").read_text(encoding="utf-8").splitlines()
    written = [each for each in map(json.loads, lines) if each["step"] != "reflect"]
    trees = [
        [(node.id, node.parent, f"adopt {node.adopted[0]}") for node in adopting.nodes[1:]],
        [(f"{each['iteration']}{each['step']}", each["base"], each["text"]) for each in written],
    ]
    order = sorted((at / len(tree), kind, edit) for kind, tree in enumerate(trees) for at, edit in enumerate(tree))
    names = {(kind, name): f"{number}a" for number, (_, kind, (name, _, _)) in enumerate(order, 1)}
    return [(names.get((kind, parent), "seed"), reply) for _, kind, (_, parent, reply) in order]


def bills(out):
    """For each variant's search trials: all their tokens, and those of calls that no earlier variant makes.

    Also the variants whose edit changes the first request on most tasks.
    """
    whole, fresh, seen, firsts, new_prompt = {}, {}, set(), {}, []
    with RunStore(out) as run:
        tree = Tree(run)
        for node in tree.nodes():
            traces = [run.trace(trial).calls for trial in tree.trials(node)]
            costs = {call.key: call.cost.tokens for calls in traces for call in calls}
            whole[node.id] = sum(costs.values())
            fresh[node.id] = sum(tokens for key, tokens in costs.items() if key not in seen)
            seen.update(costs)
            firsts[node.id] = {calls[0].key for calls in traces if calls}
            if node.parent and len(firsts[node.id] - firsts[node.parent]) > len(traces) / 2:
                new_prompt.append(node.id)
    return whole, fresh, new_prompt


def main(folder):
    edits = recorded_edits(search(folder / "adopting"))
    again = {"method": f"{HERE / 'recorded.py'}:Recorded", "options": {"edits": edits}, "iterations": len(edits)}
    results = {}
    for name, lenders in (("full", ["adopting"]), ("racing", ["adopting", "full"])):
        settings = {**again, "racing": {"enabled": name == "racing"}}
        results[name] = search(folder / name, search=settings, replay_from=[folder / each for each in lenders])
    (full, replay, new_prompt), (racing, both, _) = bills(folder / "full"), bills(folder / "racing")
    print(f"\n{len(edits)} edits, of which {len(new_prompt)} change the first prompt")
    for name, bill in {"full evaluation": full, "replay": replay, "racing": racing, "both": both}.items():
        sums = [[sum(each[node] for node in nodes) for each in (full, bill)] for nodes in (full, new_prompt)]
        overall, first = (f"{part:,} tokens, {whole / max(1, part):.1f} times fewer" for whole, part in sums)
        print(f"{name}: {overall}; on the first prompt's edits {first}")
    truth = {node.id: node.score for node in results["full"].nodes}
    for name, result in results.items():
        picked = f"picks {result.best}, which scores {truth[result.best]:.1%} on all search tasks"
        print(f"{name} {picked} (the best: {max(truth.values()):.1%})", *verdict_lines(result.verdict), sep="\n  ")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
