"""Each shipped strategy mends the fault that it is for: its base fails a task, and passes it once patched."""

import itertools

import pytest
from standin import error
from world import calls, chatty, solution

from evo2.core.config import SearchConfig
from evo2.core.errors import BadInput
from evo2.core.files import write_files
from evo2.core.harness import load_harness
from evo2.search.edits.merge import merge
from evo2.search.library import load_strategies
from evo2.search.strategy import read_strategies, write_strategy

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


def mends_if_told(sign, *first):
    """A tool agent that takes these steps and submits, and writes the right file only once it has read the sign."""
    steps, write = list(first), calls("edit", path="solution.py", old="", new="def add_0(x): return x")

    def script(request):
        if sign in request.last:
            return write
        return steps.pop(0) if steps else calls("submit")

    return script


WRONG = calls("edit", path="solution.py", old="", new="add_0 = id")
FAULTS = {
    "localise": lambda: mends_if_told("./examples.py: add_0"),
    "reproduce-first": lambda: mends_if_told("First reproduce", WRONG),
    "test-before-submit": lambda: mends_if_told("last test run failed", WRONG, calls("test")),
    "review-diff": lambda: mends_if_told(
        "+add_0 = id", calls("bash", command=f"touch solution.py; git init; git add .; {COMMIT}"), WRONG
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
def test_a_strategy_mends_its_fault(world, name):
    world.tasks(1)
    scores = []
    for side in ("before", "after"):
        write_files(getattr(STRATEGIES[name], side), world.folder / side)
        world.server.script = FAULTS[name]()
        scores.append(world.eval(f"harness={side}", out=world.folder / f"run-{side}").score)
    assert scores == [0, 1]


@pytest.mark.parametrize(
    ("base", "script"),
    [
        ("raw", chatty),
        ("bash", writes_if(lambda request: True, "")),
        ("tools", mends_if_told("First reproduce", WRONG)),
    ],
)
def test_all_strategies_of_a_seed_merge_and_run_together(world, base, script):
    chosen = [each for each in STRATEGIES.values() if each.about.base == f"library:{base}"]
    files = chosen[0].before
    for strategy in chosen:
        assert not strategy.is_in(files)
        files = merge(files, strategy.before, strategy.after)
        assert strategy.is_in(files)
    write_files(files, world.folder / "all")
    world.tasks(1)
    world.server.script = script
    assert world.eval("harness=all").score == 1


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
