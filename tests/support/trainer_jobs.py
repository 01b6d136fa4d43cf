"""Jobs and batches for the trainer, on tiny models, with the advantages worked out by hand."""

import pytest

from evo2.config.training import TrainConfig
from evo2.core.adapters import AdapterCard
from evo2.train.jobs import Segment, Strategy, TrainBatch, TrainJob, TrainRow
from support.tiny_model import NEEDS, save_tiny_model

peft = pytest.importorskip("peft", reason=NEEDS)
torch = pytest.importorskip("torch")

MAX_TOKENS = 40
EDIT, REVIEW = [1, 1, 2], [1, 1, 1, 1, 1, 1, 4]
WORKED = [
    # prompt, reply, reward, and the advantage: the reward less the mean of the group's scored rewards
    (EDIT, [5, 0], 0.5, 0.4),
    (EDIT, [6, 6, 0], 0.2, 0.1),
    (EDIT, [7, 7, 7, 0], -0.4, -0.5),
    (EDIT, [5, 5, 5, 5, 5], None, 0),
    (REVIEW, [8, 0], 0.0, -0.025),
    (REVIEW, [9, 1, 1, 0], 0.1, 0.075),
    (REVIEW, [8, 0], 0.0, -0.025),
    (REVIEW, [8, 0], 0.0, -0.025),
]
ROWS = [TrainRow.single_turn(prompt, reply, reward) for prompt, reply, reward, _ in WORKED]
TURNS = [
    # An episode's reward and segments. The model wrote 12 of these tokens; the 3s and 4s are what it was told.
    (10.9, [(EDIT, [5, 0, 3, 4, 3, 6, 0], [1, 1, 0, 0, 0, 1, 1]), (REVIEW, [7], [1])]),
    (-0.3, [(EDIT, [8, 0, 4, 4, 9], [1, 1, 0, 0, 1])]),
    (0.2, [(REVIEW, [6, 0], [1, 1])]),
    (0.2, [(REVIEW, [7, 0], [1, 1])]),
]
EPISODES = [
    TrainRow(segments=[Segment(prompt_ids=p, completion_ids=c, loss_mask=m) for p, c, m in turns], reward=reward)
    for reward, turns in TURNS
]
ON_GPU = torch.cuda.is_available()


def save_hybrid_model(folder):
    """A model of the paper's class: three layers of linear attention to one of full, and a vision tower."""
    import transformers

    text = {"vocab_size": 10, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 4, "head_dim": 16}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "linear_num_value_heads": 2, "linear_num_key_heads": 2}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
    config = transformers.Qwen3_5Config(text_config=text, vision_config=vision)
    save_tiny_model(folder)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder


def job(model, folder, stage="grpo", start=None, **config):
    config = {"rank": 4, "grpo": {"group": 4, "learning_rate": 0.002, "temperature": 0.7}, **config}
    place = {"start": start, "resumes": start is not None, "logs": folder / "logs", "partial": folder / "saved-"}
    place["groups"] = 2
    place["strategy"] = Strategy.as_configured(config := TrainConfig(**config))
    return TrainJob(stage=stage, model=str(model), config=config, max_tokens=MAX_TOKENS, seed=0, **place)


def batch(to, rows=ROWS):
    return TrainBatch(
        rows=rows, card=AdapterCard(model="tiny-model", probe_prompt=EDIT, probe_reply=[5, 0]), to=to, metrics={}
    )


def grpo(job, *batches, progress=lambda done: None):
    from evo2.train.worker.grpo import GrpoTrainer

    with pytest.raises(StopIteration):
        GrpoTrainer(job, iter(batches), progress).train()
    return batches[-1].to


def load(model, adapter=None):
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(model)
    return peft.PeftModel.from_pretrained(base, adapter, is_trainable=True) if adapter else base


def log_probability(network, prompt, reply, temperature=1.0):
    logits = network(input_ids=torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1] / temperature
    return logits.log_softmax(-1)[range(len(reply)), reply].sum()


def assert_same(ours, theirs, tolerance=1e-5):
    """Adam's counts of steps are left out, as they are large enough to hide any difference in its moments."""
    assert ours.keys() == theirs.keys()
    ours, theirs = (
        torch.cat([each[key].flatten() for key in sorted(each) if not key.endswith(":step")]) for each in (ours, theirs)
    )
    assert (ours - theirs).norm() <= (0.05 if ON_GPU else tolerance) * theirs.norm()
