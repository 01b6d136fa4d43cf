"""Reading edit actions from a reply. docs/search.md gives the syntax."""

import re
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from typing import NamedTuple

from evo2.core.files import Files
from evo2.search.edits.actions import Action, Adopt, Delete, Replace, Unreadable, Write
from evo2.search.edits.diffs import BEGIN_PATCH, END_PATCH, FILE_HEADER, looks_like_diff, plain_path, read_apply_patch
from evo2.search.edits.snippets import Snippet, is_further_edit, read_snippet
from evo2.search.edits.syntax import is_valid_source, split_lines

SEARCH = re.compile(r" {0,3}<{5,9} ?SEARCH\s*")
DIVIDER = re.compile(r" {0,3}={5,9}\s*")
REPLACE = re.compile(r" {0,3}>{5,9} ?REPLACE\s*")
FENCE = re.compile(r"(?P<indent> {0,3})(?P<marker>`{3,}|~{3,})(?P<info>[^`\n]*)\n")
DIRECTIVE = re.compile(r"(adopt|delete):? +`?([^\s`]+)`?", re.IGNORECASE)
TAG = re.compile(r"""(?<![`'"])<(bash|try)>""")
APPLY_PATCH = re.compile(r"\W*apply_patch\b.*\n|EOF\s*")
STRAY_MARKER = re.compile(
    r"^\s*(?:<{5,9}|>{5,9}) ?[A-Z]+\s*$|<{7} SEARCH\s*$|^\s*\*\*\* (?:\w+ File:|Begin Patch)|^@@ -\d|^\+\+\+ \S"
    r"|^\s*</?think>\s*$"
)
"""Outside an action, each shows that part of the edit was not read as one."""
SECOND_THOUGHTS = re.compile(
    r"(?:^|[.!?] )[\W_]{0,4}(?:(?:but |oh,? )?wait\b(?! (?:for|until|up)\b)|no[,.!]|hmm|oops|actually,|scratch that"
    r"|on second thought|(?:that|this)(?:'s| is) (?:wrong|not right|incorrect)"
    r"|(?:ignore|disregard) (?:that|the above))",
    re.IGNORECASE,
)
MAX_PATH = 250
MAX_INNER_FENCES = 100
MAX_REASON = 800
"""An answer begins with a sentence or two. More prose than this before a cut-off edit is taken for reasoning."""


class ToolBlock(NamedTuple):
    """A `<bash>` or `<try>` block. Nothing inside one is an edit."""

    tag: str
    text: str
    closed: bool = True


@dataclass
class ParsedReply:
    actions: list[Action] = field(default_factory=list)
    commands: list[ToolBlock] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)
    snippets: list[Snippet] = field(default_factory=list)
    """Fenced text that is no action."""
    prose_end: int = 0
    """Where the last line of prose ends in the reply."""
    retraction_end: int = 0
    """Where the last line ends that takes something back, such as "Wait, that is wrong"."""

    @property
    def reason(self) -> str:
        return re.sub(r"\n{3,}", "\n\n", "".join(self.prose)).strip()


def parse_edits(reply: str, files: Files, *, may_be_reasoning: bool = False) -> ParsedReply:
    """Parse a reply. If its actions would do less or more than it means, they are replaced by one `Unreadable`.

    `may_be_reasoning` is for a reply that was cut off before any reasoning was seen to end. A chat template may open
    the reasoning in the prompt, so such text has no tag. It counts only if it has the plain form of an answer.
    """
    parsed = _Scanner(reply, files).scan()
    if not parsed.actions:
        return parsed
    is_cut_in_edit = isinstance(parsed.actions[-1], Unreadable) and parsed.prose_end <= parsed.actions[0].end
    if may_be_reasoning and not (is_cut_in_edit and len(parsed.reason) <= MAX_REASON):
        return replace(parsed, actions=[Unreadable("the reply may be reasoning that was cut off")])
    if any(is_further_edit(snippet, parsed.actions, files) for snippet in parsed.snippets):
        why = "beside its actions the reply has fenced code that changes more; give every change as an action"
        return replace(parsed, actions=[Unreadable(why)])
    return replace(parsed, actions=_final_actions(parsed.actions, parsed))


def extract_edits(reply: ParsedReply, reasoning: str, files: Files) -> list[Action]:
    """Find edits in a reply that has no action. Its reasoning counts only if that ends on the whole edit."""
    if actions := _from_snippets(reply, files):
        return _final_actions(actions, reply)
    thought = _Scanner(reasoning, files).scan()
    drafts = [*thought.actions, *_from_snippets(thought, files)]
    last = sorted((each for each in drafts if each.end > thought.prose_end), key=lambda each: each.end)
    places = {_target(each) for each in drafts if not isinstance(each, Unreadable)}
    return _final_actions(last, thought) if last and places == set(map(_target, last)) and not reply.commands else []


def _from_snippets(parsed: ParsedReply, files: Files) -> list[Action]:
    return [action for snippet in parsed.snippets for action in read_snippet(snippet, files)]


def _final_actions(actions: list[Action], parsed: ParsedReply) -> list[Action]:
    """Return the actions, each once, or an `Unreadable` if some are drafts that the model went on to reject."""
    if parsed.retraction_end > actions[0].end:
        return [Unreadable("the reply takes an edit back; give only the final edit, with no drafts")]
    first: dict[object, Action] = {}
    for action in actions:
        if replace(first.setdefault(_target(action), action), end=action.end) != action:
            return [Unreadable("the reply changes the same text in two ways; give only the final edit")]
    return list(first.values())


def _target(action: Action) -> object:
    """Return what an action changes, which is equal for two drafts of one change."""
    if isinstance(action, Replace):
        return action.path, action.old, action.after
    return (Write, action.path) if isinstance(action, Write) else replace(action, end=0)


class _Scanner:
    """Reads everything that has the form of an action, drafts included."""

    def __init__(self, reply: str, files: Files) -> None:
        raw = split_lines(reply)
        self.ends = list(accumulate(map(len, raw)))
        self.lines = [line.removesuffix("\n").removesuffix("\r") + "\n" for line in raw]
        self.files = files
        self.at = 0
        self.named: str | None = None
        """The path on the last line that was not blank."""
        self.carried: str | None = None
        """Blocks that follow one another need name their file only once."""
        self.lead = ""
        """The last line of prose, if nothing else has come since."""
        self.wrapper = ""
        """The marker of the fence that we are in, if it is around actions and not around a file."""
        self.result = ParsedReply()

    def scan(self) -> ParsedReply:
        while self.at < len(self.lines):
            line = self.lines[self.at]
            self.at += 1
            if SEARCH.fullmatch(line):
                self._block()
            elif BEGIN_PATCH.fullmatch(line) or FILE_HEADER.fullmatch(line):
                self._patch()
            elif fence := FENCE.fullmatch(line):
                self._fence(fence)
            elif (tag := TAG.search(line)) and self._command(tag):
                continue
            elif action := self._directive(line):
                self._add(action)
            elif path := self._path(line):
                self.named = path
            elif STRAY_MARKER.search(line) or (self.named and line.lstrip().startswith("```")):
                self._refuse(f"the line `{line.strip()[:80]}` is outside any action that can be read")
            elif not APPLY_PATCH.fullmatch(line):
                self._prose(line)
        return self.result

    @property
    def _end(self) -> int:
        return self.ends[self.at - 1]

    def _prose(self, line: str) -> None:
        self.result.prose.append(line)
        if line.strip():
            self.named = self.carried = None
            self.lead, self.result.prose_end = line, self._end
            if SECOND_THOUGHTS.search(line):
                self.result.retraction_end = self._end

    def _add(self, action: Action) -> None:
        self.result.actions.append(action)
        self.named, self.carried, self.lead = None, action.path if isinstance(action, Replace) else None, ""

    def _refuse(self, why: str) -> None:
        self._add(Unreadable(why, self._end))

    def _directive(self, line: str) -> Action | None:
        found = DIRECTIVE.fullmatch(line.strip().strip("*`").removesuffix("."))
        if not found:
            return None
        if found[1].lower() == "adopt":
            return Adopt(found[2], self._end) if found[1] == "adopt" or re.search(r"[-\d]", found[2]) else None
        return Delete(path, self._end) if (path := self._path(found[2])) else None

    def _path(self, line: str) -> str | None:
        if len(line) > MAX_PATH:
            return None
        name = re.sub(r"^(#+ +)?(\**(file|path):\** *)?", "", line.strip(), flags=re.IGNORECASE)
        name = plain_path(name.strip("*`: "))
        return name if name in self.files or re.fullmatch(r"[\w./+@-]*[./][\w+@-]*\w", name) else None

    def _command(self, tag: re.Match[str]) -> bool:
        """Read a command. Returns False if a sentence only mentions the tag."""
        before, closing = tag.string[: tag.start()], f"</{tag[1]}>"
        lines = [tag.string[tag.end() :]]
        for line in islice(self.lines, self.at, None):
            if closing in lines[-1]:
                break
            lines.append(line)
        text, closed, rest = "".join(lines).partition(closing)
        if before.strip() and lines[0].strip() and closing not in lines[0] and (not closed or tag[0] in text):
            return False
        self._prose(before)
        self.result.commands.append(ToolBlock(tag[1], text.strip(), bool(closed)))
        self.at += len(lines) - 1
        if rest.strip():
            self.at -= 1
            self.lines[self.at] = rest
        return True

    def _block(self) -> None:
        start = self.at
        while self.at < len(self.lines) and not SEARCH.fullmatch(self.lines[self.at]):
            self.at += 1
            if REPLACE.fullmatch(self.lines[self.at - 1]):
                body = self.lines[start : self.at - 1]
                dividers = [index for index, line in enumerate(body) if DIVIDER.fullmatch(line)]
                exact = [index for index in dividers if body[index].strip() == "======="] or dividers
                if len(exact) == 1:
                    old, new = "".join(body[: exact[0]]), "".join(body[exact[0] + 1 :])
                    self._add(Replace(self.named or self.carried, old, new, self._end))
                else:
                    self._refuse("a block must hold exactly one ======= line; else give the whole file")
                return
        self._refuse("a SEARCH block is not closed by >>>>>>> REPLACE")

    def _patch(self) -> None:
        """Read a patch. Each line of a file has a sign before it there, so a fence at the margin is the reply's own."""
        start = self.at - bool(FILE_HEADER.fullmatch(self.lines[self.at - 1]))
        for stop in range(start, len(self.lines)):
            line = self.lines[stop]
            if (has_end := bool(END_PATCH.fullmatch(line))) or (self.wrapper and line.startswith(self.wrapper)):
                self.at = stop + has_end
                for action in read_apply_patch(self.lines[start:stop], self._end):
                    self._add(action)
                return
        self.at = len(self.lines)
        self._refuse("a patch is not closed by *** End Patch")

    def _fence(self, fence: re.Match[str]) -> None:
        marker, info = fence["marker"], fence["info"].strip()
        if self.wrapper and not info and marker.startswith(self.wrapper) and not self.named:
            self.wrapper = ""
        elif self._wraps_actions(self.at, self.named):
            self.wrapper = marker
        else:
            # Some models put the path in the fence's own line: ```python:agent.py, or ```python title="agent.py".
            path = self.named or next(filter(None, map(self._path, re.split(r"""[\s:="']+""", info))), None)
            self._fenced(marker, info.partition(" ")[0], path, len(fence["indent"]))

    def _wraps_actions(self, start: int, named: str | None) -> bool:
        first, second = [*self.lines[start : start + 2], "", ""][:2]
        opens = (SEARCH, BEGIN_PATCH, FILE_HEADER)
        if any(pattern.fullmatch(first) for pattern in opens):
            return True
        if any(pattern.fullmatch(second) for pattern in opens):
            return bool(self._path(first) or not first.strip() or APPLY_PATCH.fullmatch(first))
        return not named and (self._directive(first) is not None or bool(TAG.match(first)))

    def _fenced(self, marker: str, language: str, path: str | None, indent: int) -> None:
        start = self.at

        def content(stop: int) -> str:
            lines = self.lines[start:stop]
            is_indented = all(line.startswith(" " * indent) for line in lines if line.strip())
            return "".join(line.removeprefix(" " * indent * is_indented) for line in lines)

        found = ((at, FENCE.fullmatch(self.lines[at])) for at in range(start, len(self.lines)))
        own = ((at, bool(each["info"].strip())) for at, each in found if each and each["marker"].startswith(marker))
        fences = list(islice(own, MAX_INNER_FENCES))
        # A fence in valid source is inside a string, so the source is valid only if it is cut at its true end.
        ends = (at for at, has_info in fences if path and not has_info and is_valid_source(path, content(at)))
        sure = next(ends, None)
        depths = accumulate(1 if has_info else -1 for _, has_info in fences)
        stop = sure or next((at for (at, _), depth in zip(fences, depths, strict=False) if depth < 0), None)
        self.at = len(self.lines) if stop is None else stop + 1
        lines = self.lines[start:stop]
        is_diff = language in ("diff", "patch", "udiff") or looks_like_diff(lines)
        has_actions = any(SEARCH.fullmatch(line) or BEGIN_PATCH.fullmatch(line) for line in lines)
        if path and stop is None:
            self._refuse(f"the fence around {path} is not closed, or the file holds a fence and needs a longer one")
        elif has_actions and not sure and not (path and len(marker) > 3):
            self.at, self.wrapper = start, marker  # actions after a remark, inside one fence
        elif path and stop is not None and (not is_diff or path.endswith((".diff", ".patch"))):
            if not sure and self._may_go_on(marker):
                self._refuse(f"{path} seems to hold a fence of its own; put a longer fence around it")
            else:
                self._add(Write(path, content(stop), self._end))
        elif stop is not None:
            self.result.snippets.append(Snippet(content(stop), is_diff, path, self.lead, self._end))
            self.named, self.lead = None, ""

    def _may_go_on(self, marker: str) -> bool:
        """Whether the fence just read as a file's end could as well open a block inside the file."""
        if self.at == len(self.lines):
            return False
        is_announced = self.lines[self.at - 2].rstrip().endswith(":") and bool(self.lines[self.at].strip())
        named, lead = None, ""
        for at in range(self.at, len(self.lines)):
            line = self.lines[at]
            if (fence := FENCE.fullmatch(line)) and fence["marker"].startswith(marker):
                is_example = lead.endswith(":") and not self.lines[self.at].strip() and at + 2 < len(self.lines)
                opens_next = named or is_example or self._wraps_actions(at + 1, None) or self.wrapper
                if fence["info"].strip():
                    return not opens_next and bool(self.lines[self.at].strip())
                return is_announced or not opens_next
            if (SEARCH.fullmatch(line) or BEGIN_PATCH.fullmatch(line) or TAG.match(line)) and not is_announced:
                break
            if line.strip():
                named, lead = self._path(line), line.strip()
        return False
