"""Tasks from injected faults: one line of a Python function is changed, so that the repository's own tests fail."""

import functools
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest

from evo2.core.text import digest
from evo2.suites.mining.context import CandidateDropped, MiningContext, TaskCandidate, TaskDraft, is_source
from evo2.suites.mining.instructions import failure_in, failure_of, for_mutation
from evo2.suites.mining.mutators import PythonFunction, functions
from evo2.suites.mining.test_runs import Baseline, file_of, pytest_command, run_tests
from evo2.suites.repository.content import mutated
from evo2.suites.repository.row import Mutation

MAX_SCREENING_TESTS = 20
OTHER_TESTS_S = 0.5
"""The processor time for tests that do not run the faulty function. They catch an answer that breaks something else."""


class MutationMiner:
    def __init__(self, context: MiningContext, baseline: Baseline) -> None:
        self._context, self._baseline = context, baseline
        blobs = context.repository.blobs(context.commit)
        python = {path: blobs[path] for path in sorted(blobs) if path.endswith(".py") and is_source(path)}
        self._sources = dict(context.repository.read_files(python))
        self._tests: dict[tuple[str, int], list[str]] = defaultdict(list)
        for name, test in baseline.passing.items():
            for path, lines in test.lines.items():
                for line in lines:
                    self._tests[path, line].append(name)

    def candidates(self) -> Iterator[TaskCandidate]:
        """Yield one fault of every function before a second of any. Each line gets at most one fault."""
        options, queues = self._context.options, []
        for path, file in self._sources.items():
            for function in functions(path, file.data):
                if len(function.body) <= options.max_lines:
                    chance = random.Random(digest(options.seed, path, function.name))
                    run = [each for each in function.mutations if not self._tests or (path, each.line) in self._tests]
                    by_line = {each.line: each for each in chance.sample(run, len(run))}
                    queues.append((chance.random(), [(function, each) for each in by_line.values()]))
        for turn in zip_longest(*(queue for _, queue in sorted(queues, key=lambda each: each[0]))):
            for function, mutation in filter(None, turn):
                # The id must not tell where the fault is.
                name = f"{self._context.name}-m{digest(self._context.commit, mutation.path, mutation.line)[:8]}"
                yield name, functools.partial(self._make, name, function, mutation)

    def _make(self, name: str, function: PythonFunction, mutation: Mutation) -> TaskDraft:
        context, baseline = self._context, self._baseline
        original = self._sources[mutation.path]
        mutant = mutated(original, mutation)
        if not functions(mutation.path, mutant.data):
            raise CandidateDropped("the fault is not valid Python")
        covering = sorted(self._tests.get((mutation.path, mutation.line), []), key=self._seconds)[:MAX_SCREENING_TESTS]
        # A fault often makes an endless loop, which should cost little.
        expected_s = sum(map(self._seconds, covering)) if covering else baseline.seconds
        with context.checkout(context.commit) as sandbox:
            sandbox.put({mutation.path: mutant})
            limit_s = min(context.options.timeout_s, 10 + 5 * expected_s)
            run = run_tests(context, sandbox, self._command(covering), timeout_s=limit_s)
        if run.result.end != "exited" or "MemoryError" in run.result.output:
            raise CandidateDropped("the tests hang or run out of memory")
        if run.passed:
            raise CandidateDropped("the tests do not catch the fault")
        failed = sorted(run.named("failed"), key=lambda test: (function.name.split(".")[-1] not in test, test))
        if covering and not failed:
            raise CandidateDropped("the fault keeps the tests from starting")
        if covering:
            shown, failure = self._command(failed[:1]), failure_of(run, failed[0])
            command = self._grading_command(function, failed)
        else:
            failure = failure_in(run.result.output)
            shown = command = self._command([])
        secrets = [mutation.text, original.data.splitlines()[mutation.line - 1].decode()]
        instruction = for_mutation(shown, failure, secrets)
        row = context.row(
            id=name, instruction=instruction, command=command, commit=context.commit, mutation=mutation, kind="mutation"
        )
        return TaskDraft(row, [f"{function.path}:{function.name}", *failed[:1]])

    def _seconds(self, test: str) -> float:
        return self._baseline.passing[test].seconds

    def _command(self, tests: list[str]) -> str:
        command, baseline = self._context.options.test, self._baseline
        if tests:
            return pytest_command(command, baseline.paths, tests)
        return pytest_command(command, [], [], baseline.unusable) if baseline.unusable else command

    def _grading_command(self, function: PythonFunction, failed: list[str]) -> str:
        """Return a command that runs the whole files of the failing tests, except for slow tests of other code."""
        baseline, files = self._baseline, sorted(set(map(file_of, failed)))
        needed = {test for line in function.body for test in self._tests.get((function.path, line), [])}
        others = sorted((test for test in baseline.passing if file_of(test) in files), key=self._seconds)
        spent_s, left_out = 0.0, [test for test in baseline.unusable if file_of(test) in files]
        for test in others:
            spent_s += self._seconds(test) * (test not in needed)
            # pytest leaves out every test whose name starts with the one given.
            if spent_s > OTHER_TESTS_S and self._seconds(test) > 0.01 and not any(n.startswith(test) for n in needed):
                left_out.append(test)
        return pytest_command(self._context.options.test, baseline.paths, files, sorted(left_out))
