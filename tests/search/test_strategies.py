"""Each shipped strategy mends the fault that it is for: its base fails a task, and passes it once patched."""

import itertools
import json

import pytest

from evo2.config.search import SearchConfig
from evo2.core.errors import BadInput
from evo2.core.files import File, write_files
from evo2.core.harness import Harness, load_harness
from evo2.search.edits.merge import merge
from evo2.search.strategies.library import StrategyLibrary, load_strategies
from evo2.search.strategies.strategy import Strategy, StrategyInfo, read_strategies, write_strategy
from evo2.search.tree import Tree
from evo2.store.run import RunStore
from support.campaign import EXTRACT, KEEP, append, by_role, chatty, decide, solution, tool_call_reply
from support.fake_openai import error
from support.memory_data import TALK, conversation, embedding, use

COMMIT = "git -c user.name=a -c user.email=a commit -m base"
STRATEGIES = {strategy.name: strategy for strategy in load_strategies(SearchConfig())}


def right_if(condition, otherwise=lambda request: solution(request, right=False)):
    return lambda request: solution(request) if condition(request) else otherwise(request)


def shell(command):
    return f"```bash\n{command}\n```"


def writes_if(condition, otherwise):
    """A shell agent that writes the right file once the condition holds, and is then done."""

    def script(request):
        if "written" in request.last:
            return "DONE"
        return shell("echo 'def add_0(x): return x' > solution.py; echo written") if condition(request) else otherwise

    return script


def overflowing():
    turns = itertools.count()
    work = writes_if(lambda request: next(turns) >= 4, shell("ls"))
    return lambda request: error(400, "maximum context length") if len(request.body["messages"]) > 6 else work(request)


def fixes_if_told(sign, *first):
    """A tool agent that takes these steps and submits, and writes the right file only once it has read the sign."""
    steps, write = list(first), tool_call_reply("edit", path="solution.py", old="", new="def add_0(x): return x")

    def script(request):
        if sign in request.last:
            return write
        return steps.pop(0) if steps else tool_call_reply("submit")

    return script


def shell_with_workspace():
    steps, signs = [shell("ls"), shell("track [ls]"), shell("recall [adding]")], ("`ls`: gave exit", "add_0 at once")
    work = writes_if(lambda request: all(sign in str(request.body) for sign in signs), "DONE")
    return lambda request: steps.pop(0) if steps else work(request)


def remembers_if(sign, reply):
    def script(request):
        return (
            "- Ann has adopted a dog" if "List the facts" in request.last else reply if sign in request.last else "no"
        )

    return embedding(script)


EXPERIENCE = {"entries": [{"id": "a", "category": "task", "title": "Adding", "text": "Write add_0 at once."}]}
ALIKE = [("Cy", f"Which dog has Ann adopted, number {number}?") for number in range(7)]
ADOPTED = {"question": "Which dog has Ann adopted?", "answer": "beagle", "category": 4}
ZORRO = ("Di", "Zorro, that little one of hers, is what they call a beagle.")
MEMORY_FAULTS = {
    # The turns, the question, and the reply that is given if the prompt holds the sign.
    "short-answers": (TALK, ADOPTED, "few words", "beagle"),
    "decline-unsupported": (TALK, {**ADOPTED, "category": 5}, '"not mentioned"', "not mentioned"),
    "show-dates": (TALK, {**ADOPTED, "answer": "7 May"}, "8 May, 2023) Ann: I adopted", "7 May"),
    "trim-answer": (TALK, ADOPTED, "", "Ann has adopted a beagle. It is small."),
    "neighbour-turns": ([*ALIKE, ("Bob", ADOPTED["question"]), ZORRO], ADOPTED, "Di: Zorro", "beagle"),
    "keyword-search": (
        [*ALIKE, ZORRO],
        {**ADOPTED, "question": "Which dog has Ann adopted, Zorro?"},
        "Di: Z",
        "beagle",
    ),
    "second-hop": ([*ALIKE[:5], ("Di", "Which dog has Ann adopted? Zorro"), ZORRO], ADOPTED, "a beagle", "beagle"),
    "extract-facts": (TALK, ADOPTED, "Ann has adopted a dog", "beagle"),
}
WRONG = tool_call_reply("edit", path="solution.py", old="", new="add_0 = id")
FAULTS = {
    "bpe-shell": shell_with_workspace,
    "bpe-tools": lambda: fixes_if_told(
        "add_0 at once", tool_call_reply("test"), tool_call_reply("workspace", action="recall adding")
    ),
    "localise": lambda: fixes_if_told("./examples.py: add_0"),
    "reproduce-first": lambda: fixes_if_told("First reproduce", WRONG),
    "test-before-submit": lambda: fixes_if_told("last test run failed", WRONG, tool_call_reply("test")),
    "review-diff": lambda: fixes_if_told(
        "+add_0 = id", tool_call_reply("bash", command=f"touch solution.py; git init; git add .; {COMMIT}"), WRONG
    ),
    "extract-code": lambda: chatty,
    "keep-parsable": lambda: lambda request: f"Here's one:\n{solution(request)}That's all.",
    "open-fence": lambda: right_if(lambda r: r.body.get("continue_final_message") and r.last == "```python", chatty),
    "code-only-prompt": lambda: right_if(lambda request: "code only" in request.prompt, chatty),
    "syntax-check": lambda: right_if(lambda request: "not valid Python" in request.last, lambda request: "def ("),
    "add-imports": lambda: lambda request: "def add_0(x: List):\n    return math.floor(x)\n",
    "drop-demo-code": lambda: lambda request: f"{solution(request)}assert add_0(1) == 5\nprint(add_0(int(input())))\n",
    "match-function-name": lambda: lambda request: "def add_zero(x):\n    return x\n",
    "repair-from-tests": lambda: right_if(lambda request: "AssertionError" in request.last),
    "resample": lambda: right_if(lambda request: request.body.get("temperature")),
    "plan-first": lambda: right_if(
        lambda request: "Plan: Add nothing." in request.prompt, lambda request: "Add nothing."
    ),
    "trim-context": overflowing,
    "detect-loops": lambda: writes_if(lambda request: "another way" in request.last, shell("ls")),
    "recover-format": lambda: writes_if(lambda request: "found no command" in request.last, "I will write it."),
    "check-before-done": lambda: writes_if(lambda request: "examples fail" in request.last, "DONE"),
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategy_mends_its_fault(toy, name):
    toy.tasks(1)
    (toy.folder / "experience.json").write_text(json.dumps(EXPERIENCE))
    if name in MEMORY_FAULTS:
        talk, question, sign, reply = MEMORY_FAULTS[name]
        use(toy, "locomo", [conversation("one", talk, [question])])
    scores = []
    for side in ("before", "after"):
        write_files(getattr(STRATEGIES[name], side), toy.folder / side)
        toy.server.script = remembers_if(sign, reply) if name in MEMORY_FAULTS else FAULTS[name]()
        sets = f"harness={side}", "bpe.experience=experience.json"
        scores.append(toy.eval(*sets, out=toy.folder / f"run-{side}").score)
    assert scores == [0.25 if name == "trim-answer" else 0, 1]


@pytest.mark.parametrize(
    ("base", "script"),
    [
        ("raw", chatty),
        ("retrieval", remembers_if("few words", "beagle")),
        ("bash", writes_if(lambda request: True, "")),
        ("tools", fixes_if_told("First reproduce", WRONG)),
    ],
)
def test_all_strategies_of_a_seed_merge_and_run_together(toy, base, script):
    chosen = [each for each in STRATEGIES.values() if each.about.base == f"library:{base}"]
    files = chosen[0].before
    for strategy in chosen:
        assert not strategy.is_in(files)
        files = merge(files, strategy.before, strategy.after)
        assert strategy.is_in(files)
    write_files(files, toy.folder / "all")
    toy.tasks(1)
    if base == "retrieval":
        use(toy, "locomo", [conversation("one", TALK, [ADOPTED])])
    toy.server.script = script
    assert toy.eval("harness=all").score == 1


@pytest.mark.parametrize(
    ("seed", "base"), [("extract", "raw"), ("bash", "bash"), ("tools", "tools"), ("mini-swe-agent", None)]
)
def test_only_strategies_that_were_written_for_this_kind_of_harness_are_offered(tmp_path, seed, base):
    files = {**load_harness(f"library:{seed}").files, "notes.py": File(b"x = 1\n")}
    own = Strategy("mine", StrategyInfo(description="The user's own."), {}, {"mine.py": File(b"y = 2\n")}, b"")
    with RunStore(tmp_path, writable=True) as run:
        tree = Tree(run)
        node = tree.add("seed", None, Harness.from_files(files), reason="")
        offers = StrategyLibrary([*STRATEGIES.values(), own], tree, run).offers(node, [], 100, adoptable_only=False)
    written_for = {name for name, each in STRATEGIES.items() if each.about.base == f"library:{base}"}
    assert {offer.name for offer in offers} == {"mine", *written_for}


def test_a_near_copy_of_another_branchs_edit_can_still_get_that_edit(toy):
    nine = append("\n".join(f"step_{number} = 1" for number in range(9)))
    proposer = [f"{EXTRACT}\n{nine}", nine, "adopt 1a"]
    toy.server.script = by_role(proposer=proposer, reflector=[KEEP, decide("crossover", "Take it.", "1a")])
    result = toy.search("search.iterations=2", "search.pool.root_chance=1", "search.recoveries=0")
    assert "Already in this harness" not in toy.server.asked("reflector")[1].prompt
    # With the missing line it is 1a, so the merge took place.
    assert "the same harness as 1a" in result.iterations[1].refusal.detail


def test_the_extract_seed_is_the_raw_seed_with_that_strategy():
    assert load_harness("library:extract").files == STRATEGIES["extract-code"].after


def test_a_strategy_folder_reads_back_as_saved_on_windows_and_a_damaged_one_is_named(tmp_path):
    write_strategy(STRATEGIES["resample"], tmp_path)
    for path in (tmp_path / "strategy.toml", tmp_path / "change.patch"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert read_strategies(tmp_path)[0].after["agent.py"] == STRATEGIES["resample"].after["agent.py"]
    (tmp_path / "base/agent.py").write_text("other\n")
    with pytest.raises(BadInput, match=r"change\.patch does not apply"):
        read_strategies(tmp_path)
