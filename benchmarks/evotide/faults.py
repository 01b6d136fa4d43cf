"""Small harnesses, each drawn from many forms and names, with one planted fault. All of this is model-written.

A kind of fault is a change that can hit several lines. Its fix has to be worked out from the harness at hand.
"""

import random
import re

LLM = """import evo2_sdk as sdk

task = sdk.load_task()


def ask(text):
    return sdk.chat([{"role": "user", "content": text}])
"""
MANIFEST = """command = '"$EVO2_PYTHON" "$EVO2_HARNESS/agent.py"'\n"""

EXTRACTS = (
    ['{block} = {reply}.split("```python")[-1]', '{code} = {block}.split("```")[0]'],
    ['{block} = {reply}.partition("```python")[2]', '{code} = {block}.partition("```")[0]'],
    ['{block} = {reply}.split("```")[1]', '{code} = {block}.removeprefix("python")'],
    ['{block} = {reply}.split("```")', '{code} = {block}[1].replace("python", "", 1)'],
    ['{code} = {reply}.split("```")[1].removeprefix("python")'],
)
TIDIES = ([], [], ["{code} = {code}.strip()"], ["{code} = {code}.lstrip()"], ["{code} = {code}.expandtabs(4)"])
PATHS = ('{path} = task["files"][0]', '{path} = task["files"][-1]', '{path} = "solution.py"')
WRITES = (
    ['open({path}, "w").write({code})'],
    ['print({code}, file=open({path}, "w"))'],
    ['{out} = open({path}, "w")', "{out}.write({code})"],
    ['with open({path}, "w") as {out}:', "    {out}.write({code})"],
)
NEW_EXTRACTS = (
    ['{block} = {reply}.rsplit("```", 1)[0]', '{code} = {block}.rpartition("```python")[2]'],
    ['{block} = {reply}.replace("```python", "```")', '{code} = {block}.split("```", 2)[1]'],
)
NEW_TIDIES = ([], ["{code} = {code}.rstrip()"])
NEW_PATHS = ('{path} = min(task["files"])', '{path} = "./" + "solution.py"')
NEW_WRITES = (
    ['open({path}, "w", newline="").write({code})'],
    ['{out} = open({path}, "w", encoding="utf-8")', 'print({code}, end="", file={out})'],
)
FORMS = {False: (EXTRACTS, TIDIES, PATHS, WRITES), True: (NEW_EXTRACTS, NEW_TIDIES, NEW_PATHS, NEW_WRITES)}
"""The lines that training has, and new ones, which it never has under any names."""
NAMES = {
    "reply": ("reply answer response output message raw generated prediction", "said completion returned spoken"),
    "block": ("block part piece rest tail section fenced inner", "chunk segment portion fragment"),
    "code": ("code source body result content function module definition", "program snippet script listing"),
    "path": ("path target name dest location destination place address", "where filename goal spot"),
    "out": ("out handle stream writer sink saved", "fh pipe channel"),
}
"""For the harnesses of training, and for the held-out ones."""


def _typo(word, rng):
    at = rng.randrange(1, len(word))
    return rng.choice([word[:at] + word[at + 1 :], word[:at] + word[at] + word[at:]])


def _one_of(*forms):
    return lambda found, rng, names: rng.choice(forms).format(found[0], **names)


USED = r"(?! =|:)"
TEXT = rf"{{(?:reply|code)}}{USED}"
SAVED = r"(?<=\()(?:{code})(?=[,)])"

# Each kind is a pattern, and what takes the place of one match.
TAUGHT = {
    "misspelt-name": (rf"{{\w+}}{USED}", lambda found, rng, names: _typo(found[0].format(**names), rng)),
    "clipped": (TEXT, lambda found, rng, names: f"{found[0]}[:{rng.randrange(5, 25)}]"),
    "changed-case": (TEXT, _one_of("{}.upper()", "{}.title()", "{}.swapcase()")),
    "wrong-file": (r'"solution.py"', _one_of('"answer.py"', '"out.txt"', '"main.py"', '"solution.txt"')),
    "wrong-key": (r'"files"', _one_of('"file"', '"paths"', '"outputs"', '"names"')),
}
"""The teacher fixes these."""
PRACTISED = {
    "wrong-mode": (r'"w"', _one_of('"r"', '"rb"', '"wb"')),
    "wrong-variable": (SAVED, _one_of("{reply}", "{path}")),
    "misspelt-method": (r"(?<=\.)[a-z]+(?=\()", lambda found, rng, names: _typo(found[0], rng)),
    "wrong-index": (r"\[-?\d\]", _one_of("[3]", "[4]", "[5]", "[9]")),
    "wrapped": (TEXT, _one_of("len({})", "list({})", "set({})", "type({})")),
}
"""The teacher never shows these, and GRPO's parents have them."""
UNSEEN = {
    "quoted-name": (SAVED, _one_of('"{}"')),
    "swapped-arguments": (r'{path}, "w"', _one_of('"w", {path}')),
    "stray-operand": (SAVED, _one_of("{} + 1", "{} * 0", "{} - 1")),
    "reversed": (TEXT, _one_of("{}[::-1]", "{}[::2]")),
    "called": (TEXT, _one_of("{}()")),
}
"""No stage of training has these."""
KINDS = TAUGHT | PRACTISED | UNSEEN


def write_files(folder, lines):
    folder.mkdir(parents=True, exist_ok=True)
    source = "\n".join(["from llm import ask, task", *lines, ""])
    for name, text in {"agent.py": source, "llm.py": LLM, "harness.toml": MANIFEST}.items():
        (folder / name).write_text(text)


def write_harness(folder, kind, *, held_out, new_forms):
    """Write the harness that the folder's name draws, and return the edit that undoes its fault."""
    rng, (pattern, change) = random.Random(folder.name), KINDS[kind]
    extracts, tidies, paths, writes = FORMS[new_forms]
    while True:
        names = {key: rng.choice(options[held_out].split()) for key, options in NAMES.items()}
        lines = [*rng.choice(extracts), *rng.choice(tidies)]
        lines.insert(rng.randrange(len(lines) + 1), rng.choice(paths))
        lines = ['{reply} = ask(task["instruction"])', *lines, *rng.choice(writes)]
        if places := [(at, found) for at, line in enumerate(lines) for found in re.finditer(pattern, line)]:
            break
    at, found = rng.choice(places)
    sound = lines[at].format(**names)
    lines[at] = lines[at][: found.start()] + change(found, rng, names) + lines[at][found.end() :]
    lines = [line.format(**names) for line in lines]
    write_files(folder, lines)
    return f"<<<<<<< SEARCH\n{lines[at]}\n=======\n{sound}\n>>>>>>> REPLACE"
