"""A reply gives the edit that its model meant, or is refused. The replies here are model-written."""

import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo2.core.files import text_files
from evo2.core.harness import Harness
from evo2.models.base import read_reply
from evo2.search.edits.actions import EditError
from evo2.search.edits.apply import apply_action, replace_files
from evo2.search.edits.lost_code import check_definitions
from evo2.search.edits.parse import ToolBlock, extract_edits, parse_edits
from support.campaign import block
from support.fake_openai import chat_reply

TOOLS = """import re

RETRIES = 10


def read(path):
    with open(path) as file:
        return file.read()


class Shell:
    def run(self):
        self.log()
        return 0

    def log(self):
        return 0


def grep(pattern, text):
    return re.findall(pattern, text)
"""
SEED = {
    "harness.toml": 'command = "python main.py"\n',
    "main.py": 'import tools as t\n\nprint(t.grep("a", t.read("prompt.txt")))\n',
    "tools.py": TOOLS,
    "prompt.txt": "You fix bugs.\nRead the issue.\nRun the tests.\nBe brief.\n",
    "run.sh": "set -e\ncd src\nmake\nmake test\n",
}


def changes(text, finish="stop", **message):
    """By path, the new text; None for a deleted file."""
    reply, before = read_reply(chat_reply(text, finish, **message)), Harness.from_files(text_files(SEED))
    parsed = parse_edits(reply.text, before.files, may_be_reasoning=reply.truncated and not reply.reasoning)
    after = before
    for action in parsed.actions or ([] if reply.truncated else extract_edits(parsed, reply.reasoning, before.files)):
        after = apply_action(after, action, None)
    check_definitions(before.files, after.files)
    now = {path: file.text for path, file in after.files.items()}
    return {path: now.get(path) for path in {*SEED, *now} if now.get(path) != SEED.get(path)}


def whole(path, text, fence="```", language=""):
    return f"{path}\n{fence}{language}\n{text}{fence}\n"


def patch(body):
    return f"*** Begin Patch\n{body}*** End Patch\n"


MORE = block("RETRIES = 10", "RETRIES = 20", "tools.py")
DRAFT = block("Be brief.", "Be long.", "prompt.txt")
MEANT = {"tools.py": TOOLS.replace("10", "20")}
UPDATE = "*** Update File: tools.py\n@@\n-RETRIES = 10\n+RETRIES = 20\n"
DIFF = "--- a/tools.py\t2024-01-01\n+++ b/tools.py\n@@ -3 +3 @@ import re\n-RETRIES = 10\n+RETRIES = 20\n"
FENCED_PROMPT = "Answer so:\n\n```\ncode\n```\n\nThen stop.\n"
FENCED_SOURCE = 'PROMPT = """Answer so:\n\n```\n\ncode\n```\nBegin with\n```python\n"""\n'
NEW_READ = 'def read(path):\n    """Text.\n\nNot bytes.\n"""\n    return Path(path).read_text()\n'
APPLIED = {
    "a bare patch": (patch(UPDATE), MEANT),
    "a patch in a heredoc": (f"```bash\napply_patch <<'EOF'\n{patch(UPDATE)}EOF\n```", MEANT),
    "a patch under its path": (whole("tools.py", patch(UPDATE), language="python"), MEANT),
    "a patch with no frame": (f"```diff\n{UPDATE}```", MEANT),
    "a patch that adds and deletes": (
        patch(f"*** Delete File: run.sh\n*** Add File: a.md\n+```\n+\n+x\n+```\n{UPDATE}"),
        {**MEANT, "run.sh": None, "a.md": "```\n\nx\n```\n"},
    ),
    "a patch that moves": (
        patch("*** Update File: run.sh\n*** Move to: bin/go.sh\n@@\n cd src\n-make\n+make all\n"),
        {"run.sh": None, "bin/go.sh": SEED["run.sh"].replace("make\n", "make all\n")},
    ),
    "a patch with anchors": (
        patch("*** Update File: tools.py\n@@ class Shell:\n@@     def log(self):\n-        return 0\n+        pass\n"),
        {"tools.py": TOOLS.replace("def log(self):\n        return 0", "def log(self):\n        pass")},
    ),
    "a patch and a block": (
        DRAFT + patch(UPDATE),
        {**MEANT, "prompt.txt": SEED["prompt.txt"].replace("brief", "long")},
    ),
    "a git diff of three files": (
        f"```diff\ndiff --git a/tools.py b/tools.py\nindex 1a..2b 100644\n{DIFF}--- /dev/null\n+++ b/n.txt\n"
        "@@ -0,0 +1 @@\n+new\n\\ No newline at end of file\n--- a/run.sh\n+++ /dev/null\n@@ -1 +0,0 @@\n-set -e\n```",
        {**MEANT, "n.txt": "new\n", "run.sh": None},
    ),
    "a diff that is not labelled": (whole("tools.py", "-RETRIES = 10\n+RETRIES = 20\n", language="python"), MEANT),
    "a diff that sums up the block": (f"{MORE}\nIn short:\n```diff\n{DIFF}```", MEANT),
    "a quote of the source": (f"We change tools.py, which has:\n```python\nRETRIES = 10\n```\n{MORE}", MEANT),
    "the same block again": (f"{MORE}\nFinal answer:\n{MORE}", MEANT),
    "source with fences in a string": (
        whole("p.py", FENCED_SOURCE, language="python") + whole("q.txt", "q\n"),
        {"p.py": FENCED_SOURCE, "q.txt": "q\n"},
    ),
    "source with a block in a string": (whole("p.py", f'"""\n{MORE}"""\n'), {"p.py": f'"""\n{MORE}"""\n'}),
    "a longer fence": (whole("prompt.txt", FENCED_PROMPT, "````"), {"prompt.txt": FENCED_PROMPT}),
    "a path in the fence's line": ('```python title="n.py"\nx = 1\n```\n' + MORE, {**MEANT, "n.py": "x = 1\n"}),
    "a file inside a wrapping fence": (f"````\n{MORE}{whole('n.txt', 'n' + chr(10))}````", {**MEANT, "n.txt": "n\n"}),
    "an indented file": ("  n.py\n  ```\n  if 1:\n      x = 1\n  ```", {"n.py": "if 1:\n    x = 1\n"}),
    "a function and its import": (
        f"```python\nfrom pathlib import Path\n\n{NEW_READ}```",
        {"tools.py": TOOLS.replace(TOOLS.split("\n\n\n")[1] + "\n", f"from pathlib import Path\n\n\n{NEW_READ}")},
    ),
    "a comment that is no placeholder": (
        block("make test", "# Leave the other files unchanged.\nmake check", "run.sh"),
        {"run.sh": SEED["run.sh"].replace("make test", "# Leave the other files unchanged.\nmake check")},
    ),
    "a placeholder as an example": (
        block("Be brief.", "Be brief.\nNever write:\n# ... existing code ...", "prompt.txt"),
        {"prompt.txt": SEED["prompt.txt"] + "Never write:\n# ... existing code ...\n"},
    ),
    "a cut that is meant": (
        "delete prompt.txt\n" + whole("prompt.txt", "Be brief.\n"),
        {"prompt.txt": "Be brief.\n"},
    ),
    "a function goes with its use": (
        whole("tools.py", TOOLS.partition("\n\ndef grep")[0]) + block('t.grep("a", ', "(", "main.py"),
        {"tools.py": TOOLS.partition("\n\ndef grep")[0], "main.py": SEED["main.py"].replace('t.grep("a", ', "(")},
    ),
}


@pytest.mark.parametrize(("reply", "meant"), APPLIED.values(), ids=APPLIED)
def test_what_was_meant_is_applied(reply, meant):
    assert changes(reply) == meant


REFUSED = {
    "a patch with no end": (f"*** Begin Patch\n{UPDATE}", "End Patch"),
    "an added line with no sign": (patch("*** Add File: n.py\n+if x:\n    y()\n"), "does not begin with"),
    "a hunk with no place": (patch("*** Update File: run.sh\n@@\n+ls\n"), "no lines around it"),
    "a hunk that fits twice": (patch("*** Update File: tools.py\n-        return 0\n+        pass\n"), "2 times"),
    "a hunk that is part of a line": (patch("*** Update File: run.sh\n-cd\n+pushd\n"), "is not in"),
    "part of a number": (block("RETRIES = 1", "RETRIES = 3", "tools.py"), "is not in"),
    "a diff beside a block": (f"{DRAFT}\n```diff\n{DIFF}```", "changes more"),
    "a diff with no fence": (f"{DRAFT}\n{DIFF}", "outside any action"),
    "a file that prose names": (f"{MORE}\nThen create `hints.txt` with:\n```\nLook first.\n```", "changes more"),
    "a file in a list": (f"{MORE}\n2. **hints.txt**\n```\nLook first.\n```", "changes more"),
    "an indented block": (MORE + "".join(f"    {line}\n" for line in DRAFT.split("\n")), "outside any action"),
    "a bare fence inside": (whole("prompt.txt", FENCED_PROMPT), "longer fence"),
    "a bare fence and a gap": (whole("prompt.txt", "Like this\n```\n\ncode\n```\n"), "longer fence"),
    "a lone fence inside": (whole("prompt.txt", "End with\n```\n"), "longer fence"),
    "a fence that opens inside": (whole("a.txt", "Begin with\n```python\n") + whole("b.txt", "b\n"), "longer"),
    "a fenced block inside": (whole("prompt.txt", f"Edit so:\n```\n{MORE}```\nThanks.\n"), "longer fence"),
    "an excerpt": (whole("prompt.txt", "Run the tests.\n"), "only a part"),
    "only a method": (whole("tools.py", "    def log(self):\n        return 1\n"), "only a part"),
    "a program with no body": (whole("main.py", "def helper():\n    return 1\n"), "only a part"),
    "a lost function": (whole("tools.py", "def read(path):\n    return path\n"), "`grep`, which main.py still"),
    "a lost import": (whole("tools.py", TOOLS.removeprefix("import re\n")), "`re`, which it still"),
    "a lost method": (whole("tools.py", TOOLS.replace("def log", "def note")), "`Shell.log`"),
    "a function and a demo": ("```python\ndef read(path):\n    return ''\n\nprint(read('x'))\n```", "where `print"),
    "an edit that is taken back": (f"{DRAFT}\nWait, that would cost tokens. Instead:\n{MORE}", "takes an edit back"),
    "two drafts": (MORE + "Or rather:\n" + MORE.replace("20", "30"), "two ways"),
}


@pytest.mark.parametrize(("reply", "why"), REFUSED.values(), ids=REFUSED)
def test_what_is_in_doubt_is_refused(reply, why):
    with pytest.raises(EditError, match=why):
        changes(reply)


@pytest.mark.parametrize(
    "remark",
    [
        *("# ... existing code ...", "// rest of the file", "# (unchanged)", "...", "[... the same as before ...]"),
        *("<!-- remaining sections omitted -->", "# cd and make stay", "/* other steps as they are */", "\u2026"),
        *(
            "# ... \u5176\u4f59\u4e0d\u53d8 ...",
            "# Keep everything else",
            "cd src  # ... and so on",
            "(rest unchanged)",
        ),
    ],
)
def test_a_remark_never_takes_the_place_of_lines(remark):
    before = Harness.from_files(text_files(SEED))
    for reply in (whole("run.sh", f"set -eu\n{remark}\n"), block(SEED["run.sh"][:-1], f"set -eu\n{remark}", "run.sh")):
        with pytest.raises(EditError, match="would be lost"):
            changes(reply)
    with pytest.raises(EditError, match="would be lost"):
        replace_files(before, text_files({**SEED, "run.sh": f"set -e\n{remark}\n"}))


@pytest.mark.parametrize("rule", ["* Leave unrelated code unchanged.", "**Scope:** keep other functions as they are."])
def test_a_rule_in_a_prompt_is_no_placeholder(rule):
    prompt = SEED["prompt.txt"].replace("Be brief.", rule)
    assert changes(f"prompt.txt\n```\n{prompt}```\n") == {"prompt.txt": prompt}


@pytest.mark.parametrize("remark", ["- ... (existing rules)", "* (rest unchanged)", "- the rest stays the same"])
def test_a_placeholder_in_a_bullet_is_refused(remark):
    with pytest.raises(EditError, match="stands in for"):
        changes(f"prompt.txt\n```\nYou mend bugs.\n{remark}\n```\n")


def test_a_script_may_be_wrapped_in_try():
    main = 'import tools as t\n\ntry:\n    print(t.read("prompt.txt"))\nexcept OSError:\n    pass\n'
    assert changes(f"main.py\n```python\n{main}```\n") == {"main.py": main}


def test_a_plain_placeholder_is_refused_among_many_new_lines():
    added = "".join(f"echo {number}\n" for number in range(9))
    with pytest.raises(EditError, match="would be lost"):
        changes(whole("run.sh", f"set -e\n{added}# The rest of the script stays the same\n"))


@pytest.mark.parametrize(
    "reply",
    [
        f"{DRAFT}That is enough.</think>{MORE}",
        f"{DRAFT}\n</think> Raise it.\n{MORE}",
        f"Sure. <think>\n{DRAFT}</think>\n{MORE}",
        f"<think>{DRAFT}</think>\nOne moment.\n<think>\n{DRAFT}</think>\n{MORE}",
        f'<think>It cuts at `</think>` and at "</think>", so all before </think> is lost.\n{DRAFT}</think>\n{MORE}',
        f"<think>\nprompt.txt\n<<<<<<< SEARCH\nBe\n```python\nnever mind\n</think>\n```\n{MORE}```",
        f"[THINK]{DRAFT}[/THINK]{MORE}",
        f"<thinking>\n{DRAFT}</thinking>\n{MORE}",
        f"<|channel|>analysis<|message|>{DRAFT}<|end|><|start|>assistant<|channel|>final<|message|>{MORE}",
        f"<think>{MORE.replace('20', '30')}Better:\n{MORE}</think>Done.",
        f"{MORE}\nThe <think> tag and <think>...</think> pairs stay, as does all after </think> in a reply.",
    ],
)
def test_only_the_answer_counts_wherever_the_reasoning_ends(reply):
    assert changes(reply) == MEANT


@pytest.mark.parametrize("text", ["plan\n</think>\n", "<think>\nplan\n</think>\n", "Begin:\n<think>\n"])
def test_tags_in_an_edit_are_its_text(text):
    assert changes(whole("n.txt", text)) == changes(block("", text[:-1], "n.txt")) == {"n.txt": text}
    assert changes(f"<think>Hm.</think>\n{whole('n.txt', text)}") == {"n.txt": text}


@pytest.mark.parametrize(
    "thought",
    [f"{DRAFT}That would only cost tokens.", f"{DRAFT}A better place may be:\n{MORE}", f"```diff\n{DIFF}```\nOr not."],
)
def test_drafts_in_finished_reasoning_are_not_extracted(thought):
    assert changes("I see nothing to change.", reasoning_content=thought) == {}


@pytest.mark.parametrize("rest", ["", "This might help, although", f"Another way:\n{MORE[:30]}"])
def test_text_that_is_cut_off_may_be_reasoning_with_no_tag(rest):
    (action,) = parse_edits(f"Maybe:\n{DRAFT}{rest}", text_files(SEED), may_be_reasoning=True).actions
    assert "may be reasoning" in action.why


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (chat_reply(None, "length", reasoning_content="Let me"), "raise its max_tokens"),
        (chat_reply("", "length"), "raise its max_tokens"),
        (chat_reply(None, reasoning=MORE), "reasoning parser"),
        (chat_reply("<think>Let me"), "inside its reasoning"),
        (chat_reply(None, refusal="I cannot."), "declined to answer: I cannot."),
        (chat_reply(None, "content_filter"), "content filter"),
        (chat_reply(None, "tool_calls", tool_calls=[{"id": "1"}]), "tool call"),
        (chat_reply(" \n"), "empty reply"),
    ],
)
def test_a_reply_with_no_content_names_its_likely_cause(reply, cause):
    assert cause in read_reply(reply).problem
    assert not read_reply(chat_reply("Fine.")).problem


def test_commands_are_never_edits_and_edits_never_commands():
    script = f"cat > n.txt <<E\n{MORE}{patch(UPDATE)}{whole('a.py', 'x')}delete run.sh\nE"
    reply = f"A look first: <bash>{script}</bash> then <try>a b</try>\n```xml\n<bash>\nls\n</bash>\n```\n<bash>\n{MORE}"
    parsed = parse_edits(reply, text_files(SEED))
    assert (parsed.actions, parsed.snippets) == ([], [])
    assert parsed.commands == [
        ToolBlock("bash", script),
        ToolBlock("try", "a b"),
        ToolBlock("bash", "ls"),
        ToolBlock("bash", MORE.strip(), closed=False),
    ]
    reply = "Ask for <bash> blocks, as `<try>` does.\n" + block("Be brief.", "<bash>ls</bash>", "prompt.txt")
    assert parse_edits(reply, text_files(SEED)).commands == []
    assert changes(reply) == {"prompt.txt": SEED["prompt.txt"].replace("Be brief.", "<bash>ls</bash>")}


PIECES = ["", "Say:", "x = 1", "```", "```python", "- item", "-- x", "++ y", "@@", "*** End Patch", "  indented"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map(lambda lines: "".join(f"{line}\n" for line in ["A", *lines]))


@given(TEXTS)
def test_any_file_survives_a_longer_fence_a_patch_and_a_diff(text):
    signed = "".join(f"+{line}" for line in text.splitlines(keepends=True))
    assert changes(whole("n.md", text, "````")) == changes(patch(f"*** Add File: n.md\n{signed}")) == {"n.md": text}
    old, new = (each.splitlines(keepends=True) for each in (SEED["run.sh"], f"set -e\n{text}make test\n"))
    diff = "".join(difflib.unified_diff(old, new, "a/run.sh", "b/run.sh"))
    assert changes(f"````diff\n{diff}````") == {"run.sh": "".join(new)}


PARTS = ["\n", "Say:\n", "Then stop.\n", "```\nx\n```\n", "```\n\nx\n```\n", "```json\n{}\n```\n", "a.py\n```\n```\n"]


@given(st.lists(st.sampled_from(PARTS), max_size=5).map("".join), st.sampled_from(["", "\nThat is all.", f"\n{MORE}"]))
def test_a_file_in_too_short_a_fence_is_whole_or_refused(text, rest):
    try:
        found = changes(whole("n.md", text) + rest)
    except EditError:
        return
    assert found["n.md"] == text
