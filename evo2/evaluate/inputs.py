"""Everything that a campaign reads, loaded and checked before a run folder is made or anything is spent."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evo2.config.campaign import Campaign
from evo2.config.models import ModelConfig
from evo2.core.adapters import read_adapter
from evo2.core.errors import BadInput
from evo2.core.experience import Experience, read_experience
from evo2.core.harness import Harness, load_harness
from evo2.core.paths import LEDGER
from evo2.core.registry import plugin_file
from evo2.core.text import Json, digest
from evo2.evaluate.trial.judge import NO_JUDGE
from evo2.models.prices import check_priced
from evo2.models.providers.openai.model import read_key
from evo2.models.replay import model_identity
from evo2.sandboxes import open_backend
from evo2.sandboxes.base import SandboxBackend
from evo2.sandboxes.task_needs import check_backend, check_internet, stated_protocol
from evo2.suites import load_suite
from evo2.suites.base import Suite, needs_judge
from evo2.suites.split import split_tasks

SCORING_LIMITS = {"timeout_s", "wall_s", "max_calls", "max_tokens", "memory_mb", "processes", "disk_mb"}
SCORING_TASKS = {"split", "repeats", "test_timeout_s"}
MIN_KEY_LENGTH = 12
"""A shorter key is a placeholder, such as EMPTY, that source code may hold by chance."""


def private_paths(campaign: Campaign) -> set[Path]:
    """Return the campaign's own files. They hold hidden tests and rules, so no harness may include them."""
    own: list[object] = [campaign.file, campaign.tasks.split_file, campaign.search.racing.outcomes]
    own += [
        path for part in campaign.tasks.parts for path in (part.path, part.ids, part.scripts, plugin_file(part.suite))
    ]
    own += [campaign.lineage.constitution, campaign.lineage.home if (campaign.lineage.home / LEDGER).exists() else None]
    return {path.resolve() for path in own if isinstance(path, Path)}


@dataclass(frozen=True)
class RunInputs:
    campaign: Campaign
    harness: Harness
    suite: Suite

    @classmethod
    def load(cls, campaign: Campaign) -> "RunInputs":
        private = private_paths(campaign)
        if Path(campaign.harness) in private:
            raise BadInput("the harness and tasks.path are one folder, so it would see the tests; give each its own")
        return cls(campaign, load_harness(campaign.harness, private), load_suite(campaign.tasks))

    @property
    def protocol(self) -> str:
        """The suite's protocol, with the network that the campaign gives its tasks."""
        return stated_protocol(self.suite.protocol, self.suite.tasks, self.campaign.sandbox)

    @cached_property
    def experience(self) -> Experience:
        return read_experience(self.campaign.bpe.experience)

    @property
    def experience_tasks(self) -> list[str]:
        """The tasks that the agent's Experience has learnt from. There are none when Experience is switched off."""
        return self.experience.tasks if self.campaign.bpe.has_experience else []

    def seen_in_training(self, tasks: Collection[str]) -> Iterator[str]:
        """Yield a clause for the agent's Experience and for each adapter that has learnt from some of these tasks."""
        sources = {"bpe.experience": self.experience_tasks}
        for name, config in self.campaign.executors.items():
            if config.adapter:
                sources[f"{name}.adapter"] = read_adapter(config.adapter).tasks
        for name, shaping in sources.items():
            if shared := sorted(set(shaping).intersection(tasks)):
                yield f"{name} has learnt from {len(shared)} of them, such as {shared[0]}"

    def check_held_out(self, barred: Collection[str]) -> None:
        for clause in self.seen_in_training(barred):
            raise BadInput(
                f"the select and test tasks must be new to the agent, and {clause}; "
                "use the tasks.split and random seed that it learnt under, or other tasks"
            )

    def check_models(self) -> None:
        if needs_judge(self.suite) and not self.campaign.judge:
            raise BadInput(NO_JUDGE)
        for name, config in (self.campaign.executors | self.campaign.helpers).items():
            self.check_model(config, name)

    def check_model(self, config: ModelConfig, name: str) -> None:
        check_priced(self.campaign.budget, config, name)
        key = read_key(config, name).encode()
        for path, file in self.harness.files.items():
            if len(key) >= MIN_KEY_LENGTH and key in file.data:
                raise BadInput(f"the harness's file {path} holds the {name}'s key; take it out, as we add the key")

    def open_backend(self, *private: Path) -> SandboxBackend:
        campaign = self.campaign
        paths = [path for path in (*private, *(part.path for part in campaign.tasks.parts), campaign.folder) if path]
        paths += map(Path, {path for task in self.suite.tasks for path in task.masked})
        installs_in_image = bool(self.harness.dependencies and self.harness.dependencies.image)
        needs_images = installs_in_image or any(task.image for task in self.suite.tasks)
        check_internet(self.suite.tasks, campaign.sandbox)
        backend = open_backend(campaign.sandbox, paths, needs_images=needs_images)
        check_backend(self.suite.tasks, backend)
        return backend

    def identity(self, backend: SandboxBackend) -> Json:
        """Return the settings that must stay the same for a run's scores to be comparable, by config key."""
        campaign = self.campaign
        tasks = sorted((task.id, task.fingerprint) for task in self.suite.tasks)
        listed = campaign.tasks.split_file and split_tasks(self.suite.tasks, campaign.tasks, campaign.seed).ids()
        bpe = campaign.bpe.model_dump(include={"mode", "stores"}, exclude_defaults=True)
        bpe |= {"experience": self.experience.id} if campaign.bpe.experience else {}
        helpers = {name: each.model_copy(update={"max_tokens": None}) for name, each in campaign.helpers.items()}
        return {
            **{name: model_identity(each) for name, each in helpers.items()},
            **{f"bpe.{key}": value for key, value in bpe.items()},
            "harness": self.harness.digest,
            "seed": campaign.seed,
            "tasks": digest(self.protocol, tasks),
            **{f"executor.{key}": value for key, value in model_identity(campaign.executor).items()},
            "more_executors": list(map(model_identity, campaign.more_executors)),
            **{f"tasks.{key}": value for key, value in campaign.tasks.model_dump(include=SCORING_TASKS).items()},
            "tasks.split_file": listed and digest(listed)[:12],
            **{f"sandbox.{key}": value for key, value in campaign.sandbox.model_dump(include=SCORING_LIMITS).items()},
            "sandbox.backend": backend.name,
            "sandbox.image": campaign.sandbox.image,
        }
