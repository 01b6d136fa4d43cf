"""Patches that spare TextWorld repeated work, in the engine's processes only. Games play exactly as without them."""

import contextlib
import functools
import gc
import zlib
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from evo2.core.paths import write_atomically
from evo2.core.text import digest


def speed_up_text() -> None:
    """Parse each template once, and do not copy the entities for each word: writing text never changes them."""
    from alfworld.info import ALFRED_TWL2_PATH
    from textworld.envs.pddl import logic, textgen
    from textworld.logic import Rule

    textgen._parse_and_convert = functools.cache(textgen._parse_and_convert)
    Rule.parse_conjunctive_query = functools.cache(Rule.parse_conjunctive_query)
    textgen.copy_context = lambda old: {**old, "variables": dict(old["variables"]), "mapping": dict(old["mapping"])}
    # Each game's grammar is this one but for its goal, so the processes forked from here find its templates parsed.
    logic.GameLogic("", Path(ALFRED_TWL2_PATH).read_text(encoding="utf-8"))


def speed_up_start(cache: Path, *, will_plan: bool) -> None:
    """Compile a game once and keep the result in `cache`. TextWorld compiles it four times at each start.

    Two of the four are optimised for the planner, so they are made only if it `will_plan`.
    """
    import fast_downward

    pddl2sas = fast_downward.pddl2sas

    @functools.cache
    def compiled(domain: str, problem: str, optimize: bool) -> tuple[Any, str]:
        file = cache / f"{digest(version('fast-downward-textworld'), domain, problem, optimize)}.sas.z"
        try:
            sas = zlib.decompress(file.read_bytes()).decode()
        except (OSError, zlib.error):
            gc.disable()  # compiling makes millions of objects, and next to no garbage
            task, sas = pddl2sas(domain, problem, optimize=optimize)
            gc.freeze()
            gc.enable()
            with contextlib.suppress(OSError):
                cache.mkdir(exist_ok=True)
                write_atomically(file, zlib.compress(sas.encode()))
            return task, sas
        stored = SimpleNamespace(output=lambda stream: stream.write(sas))
        # The planner reads its options from the command line when it is first imported.
        with (
            mock.patch("sys.argv", ["translate.py", "domain", "task"]),
            mock.patch("fast_downward.translate.translate.pddl_to_sas", return_value=stored),
        ):
            return pddl2sas(domain, problem)[0], sas

    fast_downward.pddl2sas = lambda domain, problem, verbose, optimize=False: compiled(
        domain, problem, optimize and will_plan
    )
