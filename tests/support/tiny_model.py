"""A tiny model that can be trained into an evolver in seconds, and the searches that teach it.

Each of its possible replies is one token, so a few updates change which edit it writes.
"""

import json

import pytest

from support.campaign import EXTRACT, KEEP, block, by_role

NEEDS = "training needs: pip install 'evo2-harness[train]'"
GOOD = EXTRACT.strip()
HARMLESS = (
    "End the file with a new line.\n\n"
    + block('open("solution.py", "w").write(code)', 'print(code, file=open("solution.py", "w"))')
).strip()
UNAPPLIED = block("no such line", "pass").strip()
KEPT = json.dumps({"action": "keep", "directive": "", "donor": None})
REVISE = json.dumps({"action": "revise", "directive": "Take the code out of its fence in agent.py.", "donor": None})
TEMPLATE = "{% for m in messages %}{{ m.content }}{{ '<end>' if m.role == 'assistant' else ' ' }}{% endfor %}"
SOURCE = "{% for file in source if file.text %}{{ file.text }}{% endfor %}"
PROMPTS = {
    "proposer_a": SOURCE + " edit",
    "proposer_b": SOURCE + "{{ decision.directive }} obey",
    "reflector": SOURCE + "{% for offer in offers %}{{ offer.name }} {% endfor %} review",
}


def save_tiny_model(folder, template=TEMPLATE, hidden=32, replies=(GOOD, HARMLESS, UNAPPLIED, KEPT, REVISE)):
    torch, transformers, tokenizers = (
        pytest.importorskip(name, reason=NEEDS) for name in ("torch", "transformers", "tokenizers")
    )
    words = {word: number for number, word in enumerate(["<end>", "?", "edit", "obey", "review"])}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="?"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<end>", pad_token="<end>", chat_template=template
    )
    tokenizer.add_tokens(list(replies))
    shape = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=hidden,
        intermediate_size=2 * hidden,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=1024,
        initializer_range=0.2,
        bos_token_id=None,
        eos_token_id=0,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(shape).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def use_tiny_model(toy, model, **evolver):
    """Make the toy campaign one that trains `model`."""
    (toy.folder / "prompts").mkdir(exist_ok=True)
    for name, text in PROMPTS.items():
        (toy.folder / "prompts" / f"{name}.j2").write_text(text)
    toy.tasks(8)
    toy.settings["tasks"]["split"] = {"search": 2, "select": 1, "test": 2}
    toy.settings["search"] |= {"prompts": "prompts", "edits": "write", "pool": {"root_chance": 0.9}}
    toy.settings["evolver"] = {"model": str(model), "context_tokens": 1024, "max_tokens": 8, **evolver}
    toy.settings["train"] = {
        "rank": 4,
        "sft": {"epochs": 16, "batch": 2, "learning_rate": 0.02, "min_examples": 4},
        "grpo": {"rounds": 2, "steps": 2, "group": 4, "learning_rate": 0.002},
        "reward": {"tasks": 2},
    }
    toy.config.write_text(json.dumps(toy.settings))


def run_teacher_searches(toy):
    """Two searches by a scripted teacher: one fixes the harness at once, the other after a revision."""
    teacher = f"evolver={json.dumps({'model': 'teacher', 'base_url': toy.server.url})}"
    for name, edits, decision in (("direct", GOOD, KEEP), ("revised", [HARMLESS, GOOD], REVISE)):
        toy.server.script = by_role(proposer=edits, reflector=decision)
        toy.search(teacher, "tasks.split={search: 2}", out=toy.folder / "teachers" / name)
    return "train.runs=[teachers/*]"
