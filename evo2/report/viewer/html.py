"""Rendering the templates, in which a model's or a user's text stays text."""

import base64
import functools
import hashlib
import json
import re
from pathlib import Path

import jinja2

from evo2.core.text import Json, clip, digest
from evo2.report import summary
from evo2.traces.metrics import shown
from evo2.traces.timeline import ToolUse

TEMPLATES = Path(__file__).parent / "templates"

UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, the marks that reorder text (they can disguise a diff), and what UTF-8 cannot hold."""


def render(template: str | Path, values: Json) -> str:
    """Render one of the viewer's templates by name, or a template file that may extend them."""
    page = _jinja().get_template(_compile(template) if isinstance(template, Path) else template).render(values)
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], page.replace("\r\n", "\n"))


def task_key(task: str) -> str:
    return digest(task)[:8]


def trial_name(node: str, task: str, repeat: int) -> str:
    return f"trial-{node}-{task_key(task)}-{repeat}"


def _as_text(use: ToolUse) -> str:
    given = [f"{key}: {value if isinstance(value, str) else json.dumps(value)}" for key, value in use.arguments.items()]
    return "\n".join([*given, *([f"→ {use.result}"] if use.result else [])])


@functools.cache
def _compile(path: Path) -> jinja2.Template:
    return _jinja().from_string(path.read_text(encoding="utf-8"))


@functools.cache
def _jinja() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    script = (TEMPLATES / "view.js").read_text(encoding="utf-8")
    jinja.globals |= {
        "summary": summary,
        "shown": shown,
        "task_key": task_key,
        "trial_name": trial_name,
        "script": script,
        # The page's policy lets this one script run, and no other.
        "script_hash": f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}",
    }
    jinja.filters |= {
        "clip": clip,
        "as_text": _as_text,
        "percent": lambda score: "-" if score is None else f"{score:.1%}",
        "points": lambda gain: f"{100 * gain:+.1f}",
        "number": lambda amount: "-" if amount is None else f"{amount:,.0f}",
    }
    return jinja
