"""Rendering a prompt template with as much evidence as the evolver's context holds."""

from dataclasses import dataclass
from pathlib import Path

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import SandboxedEnvironment

from evo2.core.errors import BadInput, one_line
from evo2.core.harness import Harness
from evo2.core.text import clip, read_text, suggest, valid_utf8
from evo2.models.base import CHARS_PER_TOKEN, estimate_tokens
from evo2.search.prompting.evidence import Evaluation
from evo2.search.prompting.source_files import file_list, rank_files, select_files
from evo2.traces.transcript import fence

BUILT_IN = Path(__file__).parent / "prompts"


class PromptTooLong(BadInput):
    """Even the least detail does not fit."""


@dataclass(frozen=True)
class Detail:
    """How much of each kind of evidence a template should show."""

    examples: int
    turns: int
    """Turns of a trace to show. Only a user's own template reads it."""
    chars: int
    """Characters for one message, answer or output."""
    attempts: int
    source_share: float
    """The share of the context that the harness's source may take."""
    transcript: int
    """Characters for one trial's conversation."""


DETAILS = (
    Detail(examples=6, turns=12, chars=4000, attempts=20, source_share=0.7, transcript=60_000),
    Detail(examples=6, turns=12, chars=3000, attempts=20, source_share=0.7, transcript=30_000),
    Detail(examples=6, turns=12, chars=1500, attempts=20, source_share=0.6, transcript=18_000),
    Detail(examples=4, turns=8, chars=1500, attempts=20, source_share=0.6, transcript=15_000),
    Detail(examples=4, turns=8, chars=900, attempts=12, source_share=0.5, transcript=10_000),
    Detail(examples=3, turns=6, chars=900, attempts=12, source_share=0.5, transcript=8000),
    Detail(examples=3, turns=6, chars=500, attempts=8, source_share=0.5, transcript=3000),
    Detail(examples=2, turns=4, chars=400, attempts=5, source_share=0.5, transcript=1600),
    Detail(examples=1, turns=2, chars=300, attempts=3, source_share=0.4, transcript=700),
    Detail(examples=1, turns=2, chars=200, attempts=2, source_share=0.15, transcript=600),
    Detail(examples=0, turns=0, chars=150, attempts=0, source_share=0.1, transcript=0),
    Detail(examples=0, turns=0, chars=100, attempts=0, source_share=0, transcript=0),
)
WHOLE_SOURCE_SHARE = 0.7
"""A source that needs no more of the context than this is shown whole, as long as two examples fit beside it."""
FILE_LIST_SHARE = 0.3


class PromptTemplates:
    def __init__(self, folder: Path | None) -> None:
        """A file in `folder` takes the place of the built-in template of the same name."""
        sources = {path.name: path.read_text(encoding="utf-8") for path in BUILT_IN.glob("*.j2")}
        self._folder = folder or BUILT_IN
        if folder:
            own = {path.name: read_text(path, "template") for path in folder.glob("*.j2")}
            if not own.keys() & sources.keys():
                hint = suggest(next(iter(own), ""), sources)
                raise BadInput(f"search.prompts: {folder} holds no template with a known name; {hint}")
            sources |= own
        self._jinja = SandboxedEnvironment(
            loader=jinja2.DictLoader(sources), undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        self._jinja.filters |= {"clip": clip, "fence": fence, "line": one_line, "points": lambda x: f"{100 * x:+.0f}"}
        if folder:
            self._check(sources)

    def _check(self, sources: dict[str, str]) -> None:
        """Check the templates now, since the first prompt is rendered only after the seed harness has been paid for."""
        for name in sources:
            try:
                self._jinja.get_template(name)
            except jinja2.TemplateSyntaxError as error:
                raise BadInput(f"{self._folder / name}, line {error.lineno}: {error.message}") from None
        ours = [self._jinja.parse(path.read_text(encoding="utf-8")) for path in BUILT_IN.glob("*.j2")]
        trees = {name: self._jinja.parse(text) for name, text in sources.items()}
        known = {name for tree in ours for name in meta.find_undeclared_variables(tree)}
        known |= {each.name for tree in trees.values() for each in tree.find_all(nodes.Name) if each.ctx != "load"}
        for name, tree in trees.items():
            for unknown in sorted(meta.find_undeclared_variables(tree) - known):
                raise BadInput(f"the template {name} in {self._folder} uses '{unknown}'; {suggest(unknown, known)}")

    def fit(self, name: str, tokens: int, harness: Harness, focus: str, values: dict[str, object]) -> str:
        """Render a template in the most detail that fits `tokens`. Files named in `focus` are the last to go."""
        evaluation, chars = values.get("evaluation"), tokens * CHARS_PER_TOKEN
        ranked = rank_files(harness, focus, evaluation if isinstance(evaluation, Evaluation) else None)
        size = sum(len(file.data) + len(path) + 12 for path, file in harness.files.items() if file.text is not None)
        # The goal stands outside the template, so that a user's own templates carry it too.
        goal = self.render("_goal", **values) if values.get("goal") or values.get("margin") else ""
        for detail in DETAILS:
            fits_whole = size <= chars * WHOLE_SOURCE_SHARE and detail.examples > 1
            source = select_files(harness, ranked, size if fits_whole else int(chars * detail.source_share))
            not_shown = file_list(source, int(chars * FILE_LIST_SHARE) if detail.examples else 2 * detail.chars)
            prompt = self.render(name, detail=detail, source=source, not_shown=not_shown, shown=set(), **values)
            prompt = f"{goal}\n\n{prompt}" if goal else prompt
            if estimate_tokens(prompt) <= tokens:
                return prompt
        raise PromptTooLong(
            f"the shortest prompt needs {estimate_tokens(prompt)} tokens and the evolver has room for {tokens}; "
            "raise evolver.context_tokens, or lower evolver.max_tokens or search.offered"
        )

    def render(self, name: str, **values: object) -> str:
        try:
            return valid_utf8(self._jinja.get_template(f"{name}.j2").render(values)).strip()
        except (jinja2.TemplateError, TypeError) as error:
            raise BadInput(f"the template {name}.j2 in {self._folder} fails: {one_line(error)}; fix it") from None
