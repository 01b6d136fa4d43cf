"""Record the table of the `recorded` setting, recorded.csv. Usage: record.py FOLDER

SmolLM2-360M-Instruct answers each starter task under each prompt, greedily. Each reply is then graded in bubblewrap,
under every combination of the clean-up steps. FOLDER keeps the replies, so an interrupted recording goes on.
"""

import csv
import json
import subprocess
import sys
from pathlib import Path

from worlds import CLEAN_UPS

from evo2.config.search import SearchConfig
from evo2.config.tasks import TasksConfig
from evo2.core.harness import load_harness
from evo2.search.strategies.library import load_strategies
from evo2.suites import starter

HERE = Path(__file__).resolve().parent
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MAX_TOKENS = 64
OPENING = "```python\n"
SYSTEM = "You write Python."
PROMPTS = {
    "seed": (SYSTEM, "{task}"),
    "code-only": (SYSTEM, "{task}\nGive the code only, with no docstring or comments."),
    "expert": ("You are an expert Python programmer.", "{task}"),
    "edge-cases": (SYSTEM, "{task}\nHandle edge cases, such as empty input."),
    "one-line": (SYSTEM, "{task}\nUse one return statement if you can."),
    "loop": (SYSTEM, "{task}\nUse a plain loop and simple steps."),
    "no-example": (SYSTEM, "{statement}"),
    "must-pass": (SYSTEM, "{statement}\nYour code must pass this test:\n{example}"),
    "built-ins": ("You write correct Python, with built-in functions and no imports.", "{task}"),
    "typed": (SYSTEM, "{task}\nAdd type hints."),
}
"""Model-written prompts: the system message and the user's. Each reply is opened with a code fence."""
GRADER = """
import collections, json, math, os, re, resource, signal, sys, typing
for code, example, tests in json.load(sys.stdin):
    if not os.fork():
        grade = 0
        try:
            signal.alarm(2)
            resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29))
            sys.stdout = __import__("io").StringIO()
            exec(code, names := {"__name__": "solution"})
            exec(example, names)
            grade = 1
            exec(tests, names)
            grade = 2
        finally:
            os._exit(grade)
    os.write(1, b"%d" % max(0, os.waitstatus_to_exitcode(os.wait()[1])))
"""


def prompt_text(tokenizer, prompt, task):
    system, user = prompt
    statement, _, example = task.instruction.partition("\nExample: ")
    user = user.format(task=task.instruction, statement=statement, example=example)
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) + OPENING


def load_model():
    import torch
    from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer
    from transformers.masking_utils import AttentionMaskInterface, sdpa_mask

    def grouped(module, query, key, value, mask, scaling=None, **_):
        """Attention that does not copy the cache for each query head, which is most of a step's time on a CPU."""
        attend = torch.nn.functional.scaled_dot_product_attention
        is_causal = mask is None and query.shape[2] > 1
        return attend(query, key, value, mask, is_causal=is_causal, scale=scaling, enable_gqa=True).transpose(
            1, 2
        ), None

    AttentionInterface.register("grouped", grouped)
    AttentionMaskInterface.register("grouped", sdpa_mask)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16, attn_implementation="grouped")
    for layer in model.requires_grad_(False).modules():
        if isinstance(layer, torch.nn.Linear):  # or each step would rearrange every weight for the processor
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, 128)
            layer.forward = lambda x, w=packed: torch.ops.mkldnn._linear_pointwise(x, w, None, "none", [], "")
    return model, AutoTokenizer.from_pretrained(MODEL, padding_side="left")


def generate(model, tokenizer, texts):
    """Return each reply and the tokens of its call. A reply stops at the fence that closes its code."""
    import torch

    batch = tokenizer(texts, return_tensors="pt", padding=True)
    ids, mask, cache = batch.input_ids, batch.attention_mask, None
    sizes, rows, replies = mask.sum(1).tolist(), list(range(len(texts))), [[] for _ in texts]
    done = set()
    for step in range(MAX_TOKENS):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        out = model.model(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        )
        ids, cache = model.lm_head(out.last_hidden_state[:, -1]).argmax(-1, keepdim=True), out.past_key_values
        for row, token in zip(rows, ids[:, 0].tolist(), strict=True):
            if row not in done:
                replies[row].append(token)
                if token == tokenizer.eos_token_id or "```" in tokenizer.decode(replies[row]):
                    done.add(row)
        if len(done) == len(texts):
            break
        if step % 4 == 3:
            keep = torch.tensor([at for at, row in enumerate(rows) if row not in done])
            cache.batch_select_indices(keep)
            ids, mask, rows = ids[keep], mask[keep], [row for row in rows if row not in done]
        mask = torch.cat([mask, torch.ones_like(ids)], 1)
    texts = [OPENING + text for text in tokenizer.batch_decode(replies, skip_special_tokens=True)]
    return [(text, size + len(reply)) for text, size, reply in zip(texts, sizes, replies, strict=True)]


def record(folder, tasks):
    loaded = None
    for name, prompt in PROMPTS.items():
        if not (path := folder / f"{name}.json").exists():
            model, tokenizer = loaded = loaded or load_model()
            texts = [prompt_text(tokenizer, prompt, task) for task in tasks]
            path.write_text(json.dumps(generate(model, tokenizer, texts)))
            print(name, flush=True)
        yield name, json.loads(path.read_text())


def clean_ups():
    """Return the seed harness's extraction, and the steps of `CLEAN_UPS` as functions of the code and the task."""
    found = {}
    sources = [load_harness("library:extract").files["fences.py"]]
    for strategy in load_strategies(SearchConfig()):
        if strategy.name in CLEAN_UPS:
            sources += [file for path, file in strategy.after.items() if path not in strategy.before]
    for source in sources:
        exec(source.text, found)  # the library's own code
    return found["extract_code"], [
        lambda code, task: found["keep_parsable"](code),
        lambda code, task: found["drop_demo_code"](code),
        lambda code, task: found["add_imports"](code),
        lambda code, task: found["match_name"](code, task.public["entry_point"]),
        lambda code, task: "\n".join(line for line in code.split("\n") if "import " not in line),
        lambda code, task: code.strip().split("\n\n")[0],
    ]


def grade(jobs):
    """Return for each code, example and tests: 0 if it fails the example, 1 if only the tests, and else 2."""
    mounts = [word for path in ("/usr", "/lib", "/lib64", sys.base_prefix) for word in ("--ro-bind-try", path, path)]
    python = Path(sys.executable).resolve()
    command = ["bwrap", "--unshare-all", "--die-with-parent", "--clearenv", *mounts, python, "-S", "-c", GRADER]
    return subprocess.run(command, input=json.dumps(jobs), capture_output=True, text=True, check=True).stdout


def write_table(tasks, replies):
    """A cell is `TOKENS:GRADES`, with a grade for each subset of the clean-up steps, or one grade if all agree."""
    (extract, steps), cells = clean_ups(), {}
    for name, answers in replies.items():
        for task, (text, _) in zip(tasks, answers, strict=True):
            codes = [extract(text)]
            for step in steps:
                codes += [step(code, task) for code in codes]
            cells[name, task.id] = [(code, task.hidden["examples"][0], task.hidden["tests"]) for code in codes]
    jobs = list(dict.fromkeys(job for cell in cells.values() for job in cell))
    grades = dict(zip(jobs, grade(jobs), strict=True))
    with (HERE / "recorded.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["task", *replies])
        for at, task in enumerate(tasks):
            row = {name: "".join(map(grades.get, cells[name, task.id])) for name in replies}
            row = {name: cell if len(set(cell)) > 1 else cell[0] for name, cell in row.items()}
            writer.writerow([task.id, *(f"{replies[name][at][1]}:{cell}" for name, cell in row.items())])


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    tasks = starter.load(TasksConfig(suite="starter")).tasks
    write_table(tasks, dict(record(folder, tasks)))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
