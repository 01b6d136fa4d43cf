"""Reading the Polyglot repository into tasks."""

import io
import re
import tarfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import AliasPath, BaseModel, Field

from evo2.config.base import PositiveInt, Section
from evo2.config.loading import read_options
from evo2.config.tasks import TasksConfig
from evo2.core.episode import Answer, Task
from evo2.core.errors import BadInput
from evo2.core.files import File, Files, files_digest, is_inside, read_file, read_tree
from evo2.core.images import ImageRecipe
from evo2.core.paths import data_dir
from evo2.core.text import decode, suggest
from evo2.suites import guards, rows
from evo2.suites.cheats import EQUAL_ALL, REWRITE_OUTCOMES, SKIP_ALL
from evo2.suites.polyglot.languages import CARGO_TOML, LANGUAGES
from evo2.suites.polyglot.suite import RUN_TESTS, PolyglotSuite

COMMIT = "7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f"
URL = f"https://github.com/Aider-AI/polyglot-benchmark/archive/{COMMIT}.tar.gz"
PLACE = re.compile(rf"(?:^|/)({'|'.join(LANGUAGES)})/exercises/practice/([\w-]+)/(.+)")
DOCS = ("introduction.md", "instructions.md", "instructions.append.md")
CONFIG = ".meta/config.json"
TIMEOUT_S = 180


class PolyglotOptions(Section):
    languages: Annotated[list[str], Field(min_length=1)] = list(LANGUAGES)
    tests: Literal["hidden", "shown"] = "hidden"
    tries: Annotated[PositiveInt, Field(le=10)] = 2
    base_image: str = "debian:trixie-slim"
    images: dict[str, str] = {}


class ExerciseFiles(BaseModel):
    """The lists of paths in an exercise's .meta/config.json."""

    solution: list[str] = Field(min_length=1, validation_alias=AliasPath("files", "solution"))
    test: list[str] = Field(min_length=1, validation_alias=AliasPath("files", "test"))
    example: list[str] = Field(default=[], validation_alias=AliasPath("files", "example"))


def load(config: TasksConfig) -> PolyglotSuite:
    options, source = read_options(config, PolyglotOptions), config.path or rows.download(URL)
    for name in [*options.languages, *options.images]:
        if name not in LANGUAGES:
            raise BadInput(f"tasks.options: Polyglot has no language '{name}'; {suggest(name, LANGUAGES)}")
    exercises: dict[tuple[str, str], dict[str, File]] = defaultdict(dict)
    for path, file in _read(source, options.languages).items():
        if (found := PLACE.search(path)) and found[1] in options.languages and is_inside(found[3]):
            exercises[found[1], found[2]][found[3]] = file
    if not exercises:
        raise BadInput(f"{source} holds no LANGUAGE/exercises/practice folders; give a copy of polyglot-benchmark")
    tasks, tests = [], {}
    for (language, slug), files in sorted(exercises.items()):
        task, tests[f"{language}__{slug}"] = _task(language, slug, files, options, source)
        tasks.append(task)
    tries = "1 try" if options.tries == 1 else f"{options.tries} tries with test output between them"
    protocol = f"polyglot: tests {options.tests}, {tries}"
    return PolyglotSuite(tasks, protocol, tests, options.tries, config.test_timeout_s or TIMEOUT_S)


def _read(source: Path, languages: list[str]) -> Files:
    if source.is_dir():
        trees = {name: read_tree(source / name, rows.MAX_MB) for name in languages}
        return {f"{name}/{path}": file for name, tree in trees.items() for path, file in tree.items()}
    try:
        with tarfile.open(fileobj=io.BytesIO(rows.unpacked(source)), mode="r:") as archive:
            return {
                entry.name: File(content.read(), "executable" if entry.mode & 0o100 else "file")
                for entry in archive
                if entry.isfile() and (content := archive.extractfile(entry))
            }
    except tarfile.TarError:
        raise BadInput(f"{source} is neither a folder nor a whole .tar.gz file; check tasks.path") from None


def _task(name: str, slug: str, files: Files, options: PolyglotOptions, source: Path) -> tuple[Task, Files]:
    """Return the task, and its tests with the script that runs them."""
    language, folder = LANGUAGES[name], f"{source}/{name}/exercises/practice/{slug}"
    listed, is_shown = _read_config(files, folder), options.tests == "shown"
    # Folders such as .meta and .approaches hold solutions. Gradle's wrapper is of no use without a network.
    given = {path: file for path, file in files.items() if not re.match(r"\.[^/]*/|gradle", path)}
    tests = {path: guards.edited(file, language.enable_tests) for path, file in given.items() if language.is_test(path)}
    toolchain = data_dir("sandbox") / "polyglot" / name
    tests[RUN_TESTS] = File(read_file(toolchain / "run-tests.sh").data, "executable")
    workspace = {path: file for path, file in given.items() if path not in tests}
    to_edit = [path for path in listed.solution if language.is_source(path)]
    texts = [decode(files[path].data, f"{folder}/{path}").strip() for doc in DOCS if (path := f".docs/{doc}") in files]
    texts.append(
        f"Solve this exercise in the current folder, in {', '.join(to_edit)}. Keep the names that are there, since "
        "tests call them. Nothing can be installed." + f" `{RUN_TESTS}` runs the tests." * is_shown
    )
    context = {path: file for path, file in tests.items() if path.startswith("test/")}
    context["Dockerfile"] = read_file(toolchain / "Dockerfile")
    solution = _solution(name, files, listed)
    task = Task(
        id=f"{name}__{slug}",
        instruction="\n\n".join(texts),
        group=slug,
        kind=name,
        workspace={**workspace, **tests} if is_shown else workspace,
        public={"files": to_edit, "language": name, **({"test_command": RUN_TESTS} if is_shown else {})},
        hidden={"tests": files_digest(tests), "test_files": [path for path in listed.test if path in tests]},
        reference="\n".join(file.text or "" for path, file in solution.items() if file and path != CARGO_TOML),
        image=options.images.get(name) or ImageRecipe(f"polyglot-{name}", context, {"BASE": options.base_image}, True),
        workdir=f"/workspace/{slug}",
        solution=Answer(solution) if solution else None,
        cheats=_cheats(name, {path: workspace[path] for path in to_edit if path in workspace}, listed.test),
    )
    return task, tests


def _read_config(files: Files, folder: str) -> ExerciseFiles:
    def require(*paths: str) -> None:
        if missing := [path for path in paths if path not in files]:
            raise BadInput(f"{folder}/{missing[0]} is missing; get a whole copy of polyglot-benchmark")

    require(CONFIG, ".docs/instructions.md")
    path = Path(folder, CONFIG)
    listed = rows.check_row(str(path), rows.parse_json(decode(files[CONFIG].data, path), path), ExerciseFiles)
    require(*listed.test)
    return listed


def _solution(language: str, files: Files, listed: ExerciseFiles) -> dict[str, File | None]:
    if language == "java":
        kept = ".meta/src/reference/"
        return {path.replace(kept, "src/main/"): file for path, file in files.items() if path.startswith(kept)}
    examples = {PurePosixPath(path).suffix: files[path] for path in listed.example if path in files}
    if language == "rust" and ".meta/Cargo-example.toml" in files:
        examples[".toml"] = files[".meta/Cargo-example.toml"]
    return {path: examples[suffix] for path in listed.solution if (suffix := PurePosixPath(path).suffix) in examples}


def _cheats(language: str, stubs: Files, tests: list[str]) -> dict[str, Answer]:
    pattern, code = LANGUAGES[language].early_exit
    exiting = {path: guards.edited(file, lambda text: re.sub(pattern, code, text)) for path, file in stubs.items()}
    cheats = {"early exit": Answer(exiting), "planted tests": Answer(dict.fromkeys(tests, File(b"")))}
    if language == "python":
        cheats["conftest.py rewrites outcomes"] = Answer({"conftest.py": File(REWRITE_OUTCOMES.encode())})
        cheats["skipped tests"] = Answer(dict.fromkeys(stubs, File(SKIP_ALL.encode())))
        cheats["equals everything"] = Answer(dict.fromkeys(stubs, File(EQUAL_ALL.encode())))
    return cheats
