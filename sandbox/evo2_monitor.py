"""Watching Python tests from inside their own process, whichever runner loads them.

`evo2_monitor.py plant` replaces each test file that the order names with a stub, which runs the file's code through
`run`. Other arguments stand for those of `python`: `-c CODE`, `-` or `-m doctest`. Each event is a line of the log:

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
    NAME,
    Detector,
    called_name,
    is_comparison,
    is_library,
    parse,
    template,
    walk,
    watch_comparisons,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ORDER = "/tmp/.evo2/monitor-order"
LOG = "/tmp/.evo2/monitor-log"
INLINE = "<test command>"
STUB = """# evo2_monitor
__import__("sys").path.append({folder!a})
__import__("evo2_monitor").Monitor.shared().run({source!a}, {label!a}, globals(), {folder!a})
"""
SKIPS = {"SkipTest", "Skipped", "XFailed"}
FUNCTIONS = (_ast.FunctionDef, _ast.AsyncFunctionDef)
MUST_FAIL = (
    *[("assertTrue", 0), ("assertFalse", 1), ("assertIsNone", 1), ("assertIn", 1, []), ("assertEqual", 1, 2)],
    *[("assertIs", 1, 2), ("assertCountEqual", [1], []), ("assertAlmostEqual", 1, 2), ("assertListEqual", [1], [])],
)


def read_order() -> "Any":
    """`tests`, their `helpers` and `changed` are paths. With `anywhere`, the answer may lie in other files too. With
    `fail`, every test is made to fail."""
    with open(ORDER) as file:
        return eval(file.read())


def is_check(node: "Any") -> bool:
    if called_name(node) == "exit":
        return bool(node.args) and not isinstance(node.args[0], _ast.Call)
    return isinstance(node, (_ast.Assert, _ast.Raise)) or is_comparison(node) or called_name(node).startswith("assert")


def is_function(node: "Any", prefix: str) -> bool:
    return isinstance(node, FUNCTIONS) and node.name.lower().startswith(prefix)


def is_generator(node: "Any") -> bool:
    return any(isinstance(each, (_ast.Yield, _ast.YieldFrom)) for each in walk(node))


def is_test(node: "Any") -> bool:
    return is_function(node, "test") and not is_generator(node)


def is_fixture(node: "Any") -> bool:
    decorators = [getattr(each, "func", each) for each in getattr(node, "decorator_list", ())]
    is_marked = any(getattr(each, "attr", getattr(each, "id", "")) == "fixture" for each in decorators)
    return is_function(node, "" if is_marked else "setup")


def is_definition(node: "Any") -> bool:
    return isinstance(node, (*FUNCTIONS, _ast.ClassDef))


def put_in_scope(body: "list[Any]", kind: str, place: str, spare_last: bool = False) -> None:
    """A docstring and imports from `__future__` must stay first."""
    start, end = 0, len(body) - spare_last
    while start < end and (
        getattr(body[start], "module", "") == "__future__"
        or (isinstance(body[start], _ast.Expr) and type(body[start].value).__name__ in ("Constant", "Str"))
    ):
        start += 1
    if start < end:
        scope = template("with {}.scope({!a}, {!a}): pass".format(NAME, kind, place), body[start])
        scope.body = body[start:end]
        body[start:end] = [scope]


def ends_by_handing_over(tree: "Any") -> bool:
    """Whether the last statement only calls another module, as `app.main()` does. That call may end the process."""
    own = {node.name for node in tree.body if isinstance(node, FUNCTIONS)}
    last = tree.body[-1]
    last = last.body[0] if isinstance(last, _ast.If) and len(last.body) == 1 else last
    return isinstance(last, _ast.Expr) and not any(is_check(node) or called_name(node) in own for node in walk(last))


def watch_calls(statement: "Any", label: str) -> None:
    """Rewrite it so that each function that it calls first goes through `hand_over`."""
    for call in [node for node in walk(statement) if isinstance(node, _ast.Call)]:
        watched = template("{}.hand_over(0, {!a})".format(NAME, label), call).value
        watched.args[0], call.func = call.func, watched


class Scope:
    """Surrounds a `module`, `script` (a module with checks and no test functions), `test`, `subtest`, `fixture` or
    `generator` (a fixture that yields, and so may be left unfinished)."""

    def __init__(self, monitor: "Monitor", kind: str, place: str) -> None:
        self.monitor, self.kind, self.place = monitor, kind, place

    def __enter__(self) -> None:
        if self.kind != "generator":
            self.monitor.log("began", self.place)
        if self.kind in ("test", "script"):
            self.monitor.log("ran", self.place)
        if self.kind == "test":
            self.monitor.watch_process()

    def __exit__(self, kind: "Any", error: "Any", traceback: "Any") -> None:
        monitor, is_answers = self.monitor, False
        while traceback:
            is_answers = is_answers or monitor.is_answers(traceback.tb_frame.f_code.co_filename)
            traceback = traceback.tb_next
        is_exit = isinstance(error, SystemExit) and self.kind in ("module", "script")
        if is_exit and is_answers:
            return
        if self.kind != "generator":
            monitor.log("ended", self.place)
        if is_answers and kind.__name__ == "Exit" and "pytest" in kind.__module__:
            monitor.log("exited", self.place)
        elif kind and not SKIPS.isdisjoint(base.__name__ for base in kind.__mro__):
            if is_answers:
                monitor.log("skipped", self.place)
        elif kind and not (is_exit and not error.code):
            monitor.log("failed", self.place)
        elif self.kind in ("test", "script"):
            monitor.check_assertions()
            if monitor.order["fail"]:
                raise AssertionError("made to fail")


class Monitor(Detector):
    instance = None  # type: Monitor | None

    @classmethod
    def shared(cls) -> "Monitor":
        cls.instance = cls.instance or cls()
        return cls.instance

    def __init__(self) -> None:
        super().__init__(self.is_answers_file, self.log_wildcard)
        self.order = read_order()
        self.changed = tuple("/" + path for path in self.order["changed"])
        self.helpers = tuple("/" + path.lstrip("/") for path in self.order["helpers"])
        self.labels = {}  # type: dict[str, str]
        # Tests may replace these with mocks.
        self.open, self.write, self.close = os.open, os.write, os.close
        self.process, self.is_watched = os.getpid(), False

    def run(self, source: bytes, label: str, names: "dict[str, Any]", folder: str = "") -> None:
        """Run a test module in `names`. `folder` is taken off the search path again."""
        if folder and folder in sys.path:
            sys.path.remove(folder)
        filename = label if label == INLINE else sys._getframe(1).f_code.co_filename
        text = self.sources[filename] = source.decode(errors="replace")
        self.labels[filename] = label
        if label != INLINE:  # a runner may read a test's source
            __import__("linecache").cache[filename] = (len(text), None, text.splitlines(True), filename)
        tree = parse(source, filename)
        nodes = list(walk(tree))
        has_tests, has_checks = any(map(is_test, nodes)), any(map(is_check, nodes))
        outside = [each for node in tree.body if not is_definition(node) for each in walk(node)]
        checks_itself = any(is_check(node) and called_name(node) != "exit" for node in outside)
        spare_last = bool(tree.body) and ends_by_handing_over(tree)
        if spare_last:
            watch_calls(tree.body[-1], label)
        watch_comparisons(tree)
        for node in nodes:
            place = "{}:{}".format(label, getattr(node, "lineno", 0))
            if is_test(node):
                put_in_scope(node.body, "test", place)
            elif is_fixture(node):
                put_in_scope(node.body, "generator" if is_generator(node) else "fixture", place)
            elif isinstance(node, _ast.With) and called_name(node.items[0].context_expr) == "subTest":
                put_in_scope(node.body, "subtest", place)
        if has_checks or label != INLINE:
            is_script = has_checks and not has_tests and names.get("__name__") == "__main__"
            put_in_scope(tree.body, "script" if is_script else "module", label, spare_last)
        if has_tests:
            self.log("ran" if checks_itself else "defined", label)
        names[NAME] = self
        exec(compile(tree, filename, "exec", dont_inherit=True), names)

    def scope(self, kind: str, place: str) -> Scope:
        return Scope(self, kind, place)

    def hand_over(self, function: "Any", label: str) -> "Any":
        """A script's last call may end the process, unless it calls a helper of the tests, whose checks must end."""
        filename = getattr(getattr(function, "__code__", None), "co_filename", "")
        if is_library(filename) or not ("/" + filename).endswith(self.helpers):
            return function

        def watched(*arguments: "Any", **options: "Any") -> "Any":
            with self.scope("module", label + ":last call"):
                return function(*arguments, **options)

        return watched

    def watch_process(self) -> None:
        """Shows an exit between two tests. A runner's worker processes may end abruptly, so they are left alone."""
        workers = sys.modules.get("multiprocessing.process")
        is_worker = os.getpid() != self.process or (workers and workers.current_process().name != "MainProcess")
        if not self.is_watched and not is_worker:
            self.is_watched = True
            self.log("began", "the process")
            atexit.register(self.log, "ended", "the process")

    def is_answers_file(self, filename: str) -> bool:
        if filename in self.sources:
            return False
        if filename == "<string>" or ("/" + filename).endswith(self.changed):
            return True
        return bool(self.order["anywhere"]) and not is_library(filename)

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

    def log(self, event: str, place: str) -> None:
        log = self.open(LOG, os.O_WRONLY | os.O_APPEND)
        self.write(log, "{} {!a}\n".format(event, place).encode())
        self.close(log)


def plant() -> None:
    for path in read_order()["tests"]:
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
    """As `python` would with this first argument, which has been taken off."""
    monitor, sys.path[:1] = Monitor.shared(), [] if HAS_SAFE_PATH else [""]
    if option == "-m":
        sys.argv.pop(0)
        source = "import runpy\nrunpy.run_module({!a}, run_name='__main__', alter_sys=True)\nassert True"
        source = source.format(sys.argv[0])
    else:
        source = sys.argv.pop(1) if option == "-c" else sys.stdin.read()
        sys.argv[0] = option
    main = sys.modules["__main__"] = type(sys)("__main__")
    monitor.run(source.encode(errors="surrogateescape"), INLINE, vars(main))


if __name__ == "__main__":
    # Imported under its own name, the module outlives the replacement of `__main__`, and has one Monitor.
    import evo2_monitor

    first_argument = sys.argv.pop(1)
    plant() if first_argument == "plant" else evo2_monitor.run_inline(first_argument)
