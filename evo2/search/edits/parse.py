"""Reading edit actions from a reply. docs/search.md gives the syntax."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import accumulate

from evo2.search.edits.actions import Action, Adopt, Delete, Replace, Unreadable, Write

SEARCH = re.compile(r" {0,3}<{5,9} ?SEARCH\s*")
DIVIDER = re.compile(r" {0,3}={5,9}\s*")
REPLACE = re.compile(r" {0,3}>{5,9} ?REPLACE\s*")
FENCE = re.compile(r" {0,3}(`{3,}|~{3,})\s*([\w+#.-]*)\s*")
COMMAND = re.compile(r"(adopt|delete):? +`?([^\s`]+)`?", re.IGNORECASE)
MAX_PATH = 250


@dataclass
class Parsed:
    actions: list[Action] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)
    snippets: list[tuple[str, str]] = field(default_factory=list)
    """Fenced text that is no action, with its language."""

    @property
    def reason(self) -> str:
        return re.sub(r"\n{3,}", "\n\n", "".join(self.prose)).strip()


def split_lines(text: str) -> list[str]:
    """At line feeds only, keeping them."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def parse_edits(reply: str, known: Collection[str]) -> Parsed:
    """`known` holds the harness's paths, which tell a bare file name from a word."""
    return _Parser(reply, known).parse()


class _Parser:
    def __init__(self, reply: str, known: Collection[str]) -> None:
        raw = split_lines(reply)
        self.ends = list(accumulate(map(len, raw)))
        self.lines = [line.removesuffix("\n").removesuffix("\r") + "\n" for line in raw]
        self.known = known
        self.at = 0
        self.named: str | None = None
        """The path on the last line that was not blank."""
        self.carried: str | None = None
        """Blocks that follow one another need name their file only once."""
        self.wrapping = False
        """Whether we are inside a fence that is around actions, not around a file."""
        self.result = Parsed()

    def parse(self) -> Parsed:
        while self.at < len(self.lines):
            line = self.lines[self.at]
            self.at += 1
            if SEARCH.fullmatch(line):
                self._block()
            elif fence := FENCE.fullmatch(line):
                if self.wrapping or self._wraps_actions():
                    self.wrapping = not self.wrapping
                else:
                    self._fenced(fence[1], fence[2])
            elif action := self._command(line):
                self._add(action)
            elif path := self._path(line):
                self.named = path
            else:
                if line.strip():
                    self.named = self.carried = None
                self.result.prose.append(line)
        return self.result

    @property
    def _end(self) -> int:
        return self.ends[self.at - 1]

    def _add(self, action: Action) -> None:
        self.result.actions.append(action)
        self.named, self.carried = None, action.path if isinstance(action, Replace) else None

    def _command(self, line: str) -> Action | None:
        found = COMMAND.fullmatch(line.strip().strip("*`").removesuffix("."))
        if not found:
            return None
        if found[1].lower() == "adopt":
            return Adopt(found[2], self._end) if found[1] == "adopt" or re.search(r"[-\d]", found[2]) else None
        return Delete(path, self._end) if (path := self._path(found[2])) else None

    def _path(self, line: str) -> str | None:
        if len(line) > MAX_PATH:
            return None
        name = re.sub(r"^(#+ +)?(\**(file|path):\** *)?", "", line.strip(), flags=re.IGNORECASE)
        name = name.strip("*`: ").removeprefix("./").removeprefix("/evo2/harness/")
        return name if name in self.known or re.fullmatch(r"[\w./+@-]*[./][\w+@-]*\w", name) else None

    def _wraps_actions(self) -> bool:
        first, second = [*self.lines[self.at : self.at + 2], "", ""][:2]
        if SEARCH.fullmatch(first) or (SEARCH.fullmatch(second) and (self._path(first) or not first.strip())):
            return True
        return not self.named and self._command(first) is not None

    def _block(self) -> None:
        start = self.at
        while self.at < len(self.lines) and not SEARCH.fullmatch(self.lines[self.at]):
            self.at += 1
            if REPLACE.fullmatch(self.lines[self.at - 1]):
                body = self.lines[start : self.at - 1]
                dividers = [index for index, line in enumerate(body) if DIVIDER.fullmatch(line)]
                exact = [index for index in dividers if body[index].strip() == "======="] or dividers
                if len(exact) == 1:
                    self._add(
                        Replace(
                            self.named or self.carried,
                            "".join(body[: exact[0]]),
                            "".join(body[exact[0] + 1 :]),
                            self._end,
                        )
                    )
                else:
                    self._add(Unreadable("a block must hold exactly one ======= line; else give the whole file"))
                return
        self._add(Unreadable("a SEARCH block is not closed by >>>>>>> REPLACE"))

    def _opens_inner_fence(self, marker: str) -> bool:
        """Whether the fence just read as a file's end runs straight on into text that a bare fence closes."""
        for number, line in enumerate(self.lines[self.at :]):
            if fence := FENCE.fullmatch(line):
                return number > 0 and fence[1] == marker and not fence[2]
            if self._path(line) or self._command(line) or SEARCH.fullmatch(line) or not self.lines[self.at].strip():
                break
        return False

    def _fenced(self, marker: str, language: str) -> None:
        start, depth, path = self.at, 1, self.named
        while depth and self.at < len(self.lines):
            inner = FENCE.fullmatch(self.lines[self.at])
            if inner and inner[1].startswith(marker):
                depth += 1 if inner[2] else -1
            self.at += 1
        content = "".join(self.lines[start : self.at - 1 + bool(depth)])
        has_blocks = any(map(SEARCH.fullmatch, self.lines[start : self.at]))
        if path and depth:
            self._add(Unreadable(f"the fence around {path} is not closed"))
        elif has_blocks and not (path and len(marker) > 3):
            self.at, self.wrapping = start, True  # blocks after a remark, inside one fence
        elif path and (language not in ("diff", "patch") or path.endswith((".diff", ".patch"))):
            is_cut = self._opens_inner_fence(marker)
            why = f"{path} seems to hold a fence of its own; put a longer fence around it"
            self._add(Unreadable(why) if is_cut else Write(path, content, self._end))
        else:
            self.named = None
            if not depth:
                self.result.snippets.append((language, f"+++ {path}\n{content}" if path else content))
