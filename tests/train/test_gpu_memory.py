"""How the trainer is fitted to the cards, and that the reckoning covers a trace."""

from types import SimpleNamespace

import pytest

from evo2.config.training import TrainConfig
from evo2.core.errors import BadInput
from evo2.models.gpus import Gpu
from evo2.train import memory, trainer_process
from evo2.train.jobs import Strategy
from evo2.train.memory import ModelSize, plan_training
from support.tiny_model import NEEDS
from support.trainer_jobs import batch, job

transformers = pytest.importorskip("transformers", reason=NEEDS)

from support.paper_model import paper_config, trace_gib  # noqa: E402

PAPER = TrainConfig(rank=32, modules=["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"])


@pytest.fixture(scope="module")
def paper_size(tmp_path_factory):
    paper_config().save_pretrained(folder := tmp_path_factory.mktemp("paper"))
    return ModelSize.read(str(folder), PAPER)


@pytest.fixture
def installed(monkeypatch, paper_size):
    """The packages that seem to be there. Every model seems to be the paper's."""
    packages = {"bitsandbytes", "fla"}
    monkeypatch.setattr(ModelSize, "read", lambda model, config: paper_size)
    monkeypatch.setattr(memory, "find_spec", packages.__contains__)
    return packages


def cards(*free):
    return [Gpu(index, "card", 80, gib, f"GPU-test-{index}") for index, gib in enumerate(free)]


def plan(free, tokens=16384, **settings):
    return plan_training("paper", TrainConfig(**settings), tokens, cards(*free))


def test_the_papers_model_is_counted_with_adapters_on_its_linear_attention(paper_size):
    mlp, full = 3 * (5120 + 17408), 4 * 5120 + 12288 + 2 * 1024 + 6144
    linear = 5 * 5120 + 10240 + 2 * 6144 + 2 * 48
    assert paper_size.adapter == 32 * (64 * mlp + 16 * full + 48 * linear)
    assert paper_size.parameters == pytest.approx(27.36e9, rel=1e-3)


@pytest.mark.parametrize(
    ("free", "tokens", "settings", "expected"),
    [
        ([79, 79], 4096, {}, Strategy()),
        ([79, 79], 16384, {}, Strategy(offload=True)),
        ([79, 79], 16384, {"offload": False}, Strategy(2, shard=True)),
        ([79, 79], 16384, {"processes": 2}, Strategy(2, offload=True)),
        ([79, 79], 4096, {"shard": True}, Strategy(2, shard=True)),
        ([47] * 8, 16384, {}, Strategy(4, shard=True, offload=True)),
        ([47] * 8, 16384, {"shard": False}, Strategy(quantize=True, offload=True)),
        ([79, 76], 32768, {}, Strategy(2, shard=True, offload=True)),
        ([47], 8192, {}, Strategy(quantize=True)),
    ],
)
def test_the_first_strategy_that_fits_is_chosen(installed, free, tokens, settings, expected):
    chosen = plan(free, tokens, **settings)
    assert (chosen.strategy, len(chosen.gpus)) == (expected, expected.processes)
    assert ["4 bits" in warning for warning in chosen.warnings] == [True] * expected.quantize


def test_what_fits_nowhere_is_refused_unless_the_settings_leave_no_choice(installed):
    with pytest.raises(BadInput, match=r"does not fit.*QLoRA, with offloaded.*of 23 free GiB.*lower context_tokens"):
        plan([23])
    with pytest.raises(BadInput, match="3 processes, over the 2 GPUs"):
        plan([79, 79], processes=3)
    (warning,) = plan([23], processes=1, quantize=True, offload=True).warnings
    assert "does not fit" in warning


def test_a_large_model_is_refused_if_pytorch_cannot_use_the_cards(installed, monkeypatch):
    monkeypatch.setattr("evo2.models.gpus.visible_gpus", lambda: cards(79))
    monkeypatch.setattr(memory, "visible_gpus", lambda: cards(79))
    monkeypatch.setattr(memory, "_has_cuda", lambda: False)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * memory.GIB))
    with pytest.raises(BadInput, match="PyTorch cannot use this machine's GPUs"):
        plan_training("paper", PAPER, 4096, memory.usable_gpus(PAPER))


def test_missing_packages_are_named(installed):
    installed.clear()
    assert ["linear attention" in each and "[train-gpu]" in each for each in plan([79]).warnings] == [True]
    with pytest.raises(BadInput, match=r"needs bitsandbytes.*\[train-gpu\]"):
        plan([47])


def test_the_trainer_starts_on_the_cards_of_its_plan(installed, tmp_path, monkeypatch):
    def start(command, env, **_):
        raise OSError(command[command.index("--num_processes") + 1], env["CUDA_VISIBLE_DEVICES"])

    monkeypatch.setenv("EVO2_CACHE", str(tmp_path))
    monkeypatch.setattr(trainer_process, "usable_gpus", lambda config: cards(79, 79, 72, 20))
    monkeypatch.setattr(trainer_process.subprocess, "Popen", start)
    long_rows = job("paper", tmp_path).model_copy(update={"row_tokens": 32768})
    with pytest.raises(OSError) as started, trainer_process.TrainerProcess(long_rows) as trainer:
        trainer.train(batch(tmp_path / "1"), lambda: None)
    assert started.value.args == ("2", "0,1")
    assert "shard=True" in (tmp_path / "logs/trainer.log").read_text()


LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8, "num_hidden_layers": 3}


@pytest.mark.parametrize(
    ("config", "tokens", "offload"),
    [
        (transformers.LlamaConfig(**LLAMA_8B), 32768, False),
        pytest.param(transformers.LlamaConfig(**LLAMA_8B), 32768, True, marks=pytest.mark.slow),
        pytest.param(paper_config(layers=4), 16384, True, marks=pytest.mark.slow),
    ],
)
def test_the_reckoning_is_a_little_over_a_trace_on_fake_tensors(tmp_path, config, tokens, offload):
    config.save_pretrained(tmp_path)
    traced = trace_gib(config, PAPER, tokens, offload=offload)
    assert traced <= ModelSize.read(str(tmp_path), PAPER).gib(Strategy(offload=offload), tokens) <= 1.1 * traced
