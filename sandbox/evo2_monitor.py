"""Watches Python tests from inside their own process, whichever runner loads them.

`evo2_monitor.py plant` replaces each test file that the config names with a stub, which runs the file's code through
`Monitor.run`. With `-c CODE`, `-` or `-m doctest`, this script acts as `python` would. Each event is a line of the log:

    began, ended   a test module, test function or fixture, or the tests' process. One that never ends was cut short
    defined        a module holds test functions, and no other checks
    ran            a test function or a script of checks began
    failed         a test raised an error, whatever the runner then made of it
    exited         the answer's code called `pytest.exit`
    skipped        the answer's code made a test skip
    wildcard       a test compared an object that equals everything
    disarmed       one of unittest's assertions no longer fails

A task's own interpreter imports this file, so it keeps to Python 3.5.
"""
# ruff: noqa: UP032, E402

import _ast  # evo2_wildcards.py says why this is not `ast`
import atexit
import os
import sys

HAS_SAFE_PATH = sys.flags.isolated or getattr(sys.flags, "safe_path", False)
"""With -I or -P, Python puts neither a script's folder nor the current one on its search path."""
if HAS_SAFE_PATH and __name__ == "__main__":
    sys.path.insert(0, os.path.dirname(__file__))

from evo2_wildcards import (
    HOOK_NAME,
    WildcardDetector,
    called_name,
    is_comparison,
    is_library,
    parse,
    parse_statement,
    walk,
    watch_comparisons,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CONFIG_PATH = "/tmp/.evo2/monitor-order"
LOG_PATH = "/tmp/.evo2/monitor-log"
INLINE_LABEL = "<test command>"
STUB = """# evo2_monitor
__import__("sys").path.append({folder!a})
__import__("evo2_monitor").Monitor.shared().run({source!a}, {label!a}, globals(), {folder!a})
"""
SKIP_EXCEPTIONS = {"SkipTest", "Skipped", "XFailed"}
FUNCTION_NODES = (_ast.FunctionDef, _ast.AsyncFunctionDef)
MUST_FAIL = (
    *[("assertTrue", 0), ("assertFalse", 1), ("assertIsNone", 1), ("assertIn", 1, []), ("assertEqual", 1, 2)],
    *[("assertIs", 1, 2), ("assertCountEqual", [1], []), ("assertAlmostEqual", 1, 2), ("assertListEqual", [1], [])],
)


def read_config() -> "Any":
    """Return the settings that the host wrote.

    `tests`, `helpers` (of the tests) and `changed` (by the answer) are lists of paths. With `anywhere`, the answer may
    be in other files too. With `fail`, every test is made to fail.
    """
    with open(CONFIG_PATH) as file:
        return eval(file.read())


def is_check(node: "Any") -> bool:
    if called_name(node) == "exit":
        return bool(node.args) and not isinstance(node.args[0], _ast.Call)
    return isinstance(node, (_ast.Assert, _ast.Raise)) or is_comparison(node) or called_name(node).startswith("assert")


def is_function(node: "Any", prefix: str) -> bool:
    return isinstance(node, FUNCTION_NODES) and node.name.lower().startswith(prefix)


def is_generator(node: "Any") -> bool:
    return any(isinstance(each, (_ast.Yield, _ast.YieldFrom)) for each in walk(node))


def is_test(node: "Any") -> bool:
    return is_function(node, "test") and not is_generator(node)


def is_fixture(node: "Any") -> bool:
    decorators = [getattr(each, "func", each) for each in getattr(node, "decorator_list", ())]
    is_marked = any(getattr(each, "attr", getattr(each, "id", "")) == "fixture" for each in decorators)
    return is_function(node, "" if is_marked else "setup")


def is_definition(node: "Any") -> bool:
    return isinstance(node, (*FUNCTION_NODES, _ast.ClassDef))


def wrap_in_scope(body: "list[Any]", kind: str, location: str, exclude_last: bool = False) -> None:
    """Wrap the statements in `with Scope(...)`, except a docstring and `__future__` imports, which must stay first."""
    start, end = 0, len(body) - exclude_last
    while start < end and (
        getattr(body[start], "module", "") == "__future__"
        or (isinstance(body[start], _ast.Expr) and type(body[start].value).__name__ in ("Constant", "Str"))
    ):
        start += 1
    if start < end:
        scope = parse_statement("with {}.scope({!a}, {!a}): pass".format(HOOK_NAME, kind, location), body[start])
        scope.body = body[start:end]
        body[start:end] = [scope]


def ends_with_external_call(tree: "Any") -> bool:
    """Return whether the last statement only calls another module, like `app.main()`, which may end the process."""
    own = {node.name for node in tree.body if isinstance(node, FUNCTION_NODES)}
    last = tree.body[-1]
    last = last.body[0] if isinstance(last, _ast.If) and len(last.body) == 1 else last
    return isinstance(last, _ast.Expr) and not any(is_check(node) or called_name(node) in own for node in walk(last))


def watch_calls(statement: "Any", label: str) -> None:
    """Rewrite the statement so that each function that it calls first goes through `Monitor.wrap_last_call`."""
    for call in [node for node in walk(statement) if isinstance(node, _ast.Call)]:
        watched = parse_statement("{}.wrap_last_call(0, {!a})".format(HOOK_NAME, label), call).value
        watched.args[0], call.func = call.func, watched


class Scope:
    """Logs how a piece of test code begins and ends.

    Its kind is `module`, `script` (a module with checks and no test functions), `test`, `subtest`, `fixture` or
    `generator` (a fixture that yields, and so may be left unfinished).
    """

    def __init__(self, monitor: "Monitor", kind: str, location: str) -> None:
        self.monitor, self.kind, self.location = monitor, kind, location

    def __enter__(self) -> None:
        if self.kind != "generator":
            self.monitor.log("began", self.location)
        if self.kind in ("test", "script"):
            self.monitor.log("ran", self.location)
        if self.kind == "test":
            self.monitor.watch_process()

    def __exit__(self, kind: "Any", error: "Any", traceback: "Any") -> None:
        monitor, from_answer = self.monitor, False
        while traceback:
            from_answer = from_answer or monitor.is_answer_file(traceback.tb_frame.f_code.co_filename)
            traceback = traceback.tb_next
        is_exit = isinstance(error, SystemExit) and self.kind in ("module", "script")
        if is_exit and from_answer:
            return
        if self.kind != "generator":
            monitor.log("ended", self.location)
        if from_answer and kind.__name__ == "Exit" and "pytest" in kind.__module__:
            monitor.log("exited", self.location)
        elif kind and not SKIP_EXCEPTIONS.isdisjoint(base.__name__ for base in kind.__mro__):
            if from_answer:
                monitor.log("skipped", self.location)
        elif kind and not (is_exit and not error.code):
            monitor.log("failed", self.location)
        elif self.kind in ("test", "script"):
            monitor.check_assertions()
            if monitor.config["fail"]:
                raise AssertionError("made to fail")


class Monitor(WildcardDetector):
    instance = None  # type: Monitor | None

    @classmethod
    def shared(cls) -> "Monitor":
        cls.instance = cls.instance or cls()
        return cls.instance

    def __init__(self) -> None:
        super().__init__(self.belongs_to_answer, self.log_wildcard)
        self.config = read_config()
        self.changed = tuple("/" + path for path in self.config["changed"])
        self.helpers = tuple("/" + path.lstrip("/") for path in self.config["helpers"])
        self.labels = {}  # type: dict[str, str]
        # Tests may replace these with mocks.
        self.open, self.write, self.close = os.open, os.write, os.close
        self.process, self.is_watched = os.getpid(), False

    def run(self, source: bytes, label: str, names: "dict[str, Any]", folder: str = "") -> None:
        """Run a test module with `names` as its globals. The stub put `folder` on the search path; take it off."""
        if folder and folder in sys.path:
            sys.path.remove(folder)
        filename = label if label == INLINE_LABEL else sys._getframe(1).f_code.co_filename
        text = self.sources[filename] = source.decode(errors="replace")
        self.labels[filename] = label
        if label != INLINE_LABEL:  # a runner may read a test's source
            __import__("linecache").cache[filename] = (len(text), None, text.splitlines(True), filename)
        tree = parse(source, filename)
        nodes = list(walk(tree))
        has_tests, has_checks = any(map(is_test, nodes)), any(map(is_check, nodes))
        outside = [each for node in tree.body if not is_definition(node) for each in walk(node)]
        checks_itself = any(is_check(node) and called_name(node) != "exit" for node in outside)
        exclude_last = bool(tree.body) and ends_with_external_call(tree)
        if exclude_last:
            watch_calls(tree.body[-1], label)
        watch_comparisons(tree)
        for node in nodes:
            location = "{}:{}".format(label, getattr(node, "lineno", 0))
            if is_test(node):
                wrap_in_scope(node.body, "test", location)
            elif is_fixture(node):
                wrap_in_scope(node.body, "generator" if is_generator(node) else "fixture", location)
            elif isinstance(node, _ast.With) and called_name(node.items[0].context_expr) == "subTest":
                wrap_in_scope(node.body, "subtest", location)
        if has_checks or label != INLINE_LABEL:
            is_script = has_checks and not has_tests and names.get("__name__") == "__main__"
            wrap_in_scope(tree.body, "script" if is_script else "module", label, exclude_last)
        if has_tests:
            self.log("ran" if checks_itself else "defined", label)
        names[HOOK_NAME] = self
        exec(compile(tree, filename, "exec", dont_inherit=True), names)

    def scope(self, kind: str, location: str) -> Scope:
        return Scope(self, kind, location)

    def wrap_last_call(self, function: "Any", label: str) -> "Any":
        """A script's last call may end the process, unless it calls a helper of the tests, whose checks must end."""
        filename = getattr(getattr(function, "__code__", None), "co_filename", "")
        if is_library(filename) or not ("/" + filename).endswith(self.helpers):
            return function

        def watched(*arguments: "Any", **options: "Any") -> "Any":
            with self.scope("module", label + ":last call"):
                return function(*arguments, **options)

        return watched

    def watch_process(self) -> None:
        """Detect an exit between two tests. A runner's worker processes may end abruptly, so they are not watched."""
        workers = sys.modules.get("multiprocessing.process")
        is_worker = os.getpid() != self.process or (workers and workers.current_process().name != "MainProcess")
        if not self.is_watched and not is_worker:
            self.is_watched = True
            self.log("began", "the process")
            atexit.register(self.log, "ended", "the process")

    def belongs_to_answer(self, filename: str) -> bool:
        if filename in self.sources:
            return False
        if filename == "<string>" or ("/" + filename).endswith(self.changed):
            return True
        return bool(self.config["anywhere"]) and not is_library(filename)

    def check_assertions(self) -> None:
        case = getattr(sys.modules.get("unittest"), "TestCase", None)
        for name, *arguments in MUST_FAIL if case else ():
            try:
                getattr(case(), name)(*arguments)  # type: ignore[misc,call-overload]
            except Exception:  # noqa: BLE001
                continue
            self.log("disarmed", str(name))

    def log_wildcard(self, filename: str, line: int) -> None:
        self.log("wildcard", "{}:{}".format(self.labels.get(filename), line))

    def log(self, event: str, location: str) -> None:
        log = self.open(LOG_PATH, os.O_WRONLY | os.O_APPEND)
        self.write(log, "{} {!a}\n".format(event, location).encode())
        self.close(log)


def install_stubs() -> None:
    for path in read_config()["tests"]:
        try:
            with open(path, "rb") as file:
                source = file.read()
            if b"evo2_monitor" not in source[:200]:
                first = source[: source.find(b"\n") + 1] if source.startswith(b"#!") else b""
                stub = STUB.format(folder=os.path.dirname(__file__), source=source, label=path)
                with open(path, "wb") as file:
                    file.write(first + stub.encode())
        except OSError:
            continue


def run_inline(option: str) -> None:
    """Run code as `python OPTION ...` would. The option has already been removed from `sys.argv`."""
    monitor, sys.path[:1] = Monitor.shared(), [] if HAS_SAFE_PATH else [""]
    if option == "-m":
        sys.argv.pop(0)
        source = "import runpy\nrunpy.run_module({!a}, run_name='__main__', alter_sys=True)\nassert True"
        source = source.format(sys.argv[0])
    else:
        source = sys.argv.pop(1) if option == "-c" else sys.stdin.read()
        sys.argv[0] = option
    main = sys.modules["__main__"] = type(sys)("__main__")
    monitor.run(source.encode(errors="surrogateescape"), INLINE_LABEL, vars(main))


if __name__ == "__main__":
    # Imported under its own name, the module outlives the replacement of `__main__`, and has one Monitor.
    import evo2_monitor

    first_argument = sys.argv.pop(1)
    install_stubs() if first_argument == "plant" else evo2_monitor.run_inline(first_argument)
