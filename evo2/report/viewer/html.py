"""Rendering the templates, in which a model's or a user's text stays text."""

import base64
import functools
import hashlib
import re
from pathlib import Path

import jinja2

from evo2.core.formatting import dollars, duration
from evo2.core.text import Json, clip
from evo2.report import comparison, summary
from evo2.report.viewer.addresses import compare_address, trial_address, trials_address

TEMPLATES = Path(__file__).parent / "templates"
SCRIPTS = ("script/dom.js", "script/panel.js", "script/trials.js", "script/grid.js", "script/keys.js", "view.js")

UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, the marks that reorder text (they can disguise a diff), and what UTF-8 cannot hold."""


def render(template: str | Path, values: Json) -> str:
    """Render one of the viewer's templates by name, or a template file that may extend them."""
    return visible(_jinja().get_template(_compile(template) if isinstance(template, Path) else template).render(values))


def visible(text: str) -> str:
    """Write each unprintable character as its escape."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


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
    script = "\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in SCRIPTS)
    jinja.globals |= {
        "summary": summary,
        "comparison": comparison,
        "compare_address": compare_address,
        "trial_address": trial_address,
        "trials_address": trials_address,
        "script": script,
        # The page's policy lets this one script run, and no other.
        "script_hash": f"sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}",
    }
    jinja.filters |= {
        "clip": clip,
        "dollars": dollars,
        "duration": duration,
        "visible": visible,
        # JSON in a script element must not close it, or open a comment.
        "embedded": lambda text: text.replace("</", "<\\/").replace("<!", "\\u003c!"),
        "percent": lambda score: "-" if score is None else f"{score:.1%}",
        "level": lambda level: f"{100 * level:.4g}%",
        "points": lambda gain: f"{100 * gain:+.1f}",
        "number": lambda amount: "-" if amount is None else f"{amount:,.0f}",
    }
    return jinja
