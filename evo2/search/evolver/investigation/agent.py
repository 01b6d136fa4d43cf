"""An investigation that a harness carries out, such as Claude Code. It runs once for each answer."""

import base64
import zlib
from collections.abc import Callable

from evo2.config.sandbox import SandboxConfig
from evo2.core.episode import ExecResult, Task
from evo2.core.errors import BadInput, SandboxLost, one_line
from evo2.core.files import File, Files, changes_between, from_saved, is_inside, to_saved
from evo2.core.harness import is_left_out
from evo2.core.records import Cost, EvolverCall, Node, Record, SavedFiles, Trial
from evo2.core.text import Json, clip, valid_utf8
from evo2.evaluate.trial.environment import harness_environment, task_files
from evo2.evaluate.trial.tools import ToolServer
from evo2.gateway.gateway import Gateway
from evo2.models.base import estimate_tokens, read_reply
from evo2.models.noise import Origin
from evo2.sandboxes.requests import LimitPassed
from evo2.search.context import SearchContext
from evo2.search.draft import Draft
from evo2.search.edits.actions import EditError
from evo2.search.edits.apply import replace_files
from evo2.search.edits.parse import parse_edits
from evo2.search.evolver.investigation.conversation import Investigation
from evo2.search.evolver.investigation.tool_calls import ToolCall
from evo2.search.evolver.investigation.workspace import ROOT, try_folder
from evo2.search.evolver_agent import EvolverAgent
from evo2.search.prompting.evolver_model import EvolverPrompt

ANSWER_FILE = "answer.md"
MAX_ANSWER_CHARS = 200_000
MAX_BRIEFING_TOKENS = 20_000
"""Many agents take their task as one command-line argument, which Linux limits to 128 kB."""
BRIEFING_SHARE = 0.4
TRY_RESULT_CHARS = 30_000
NO_REASON = "The agent gave no reason."


class AgentResult(Record):
    """What one run of the agent left: the draft's changes, its tries, and why its work is refused, if it is."""

    changes: SavedFiles
    tries: list[Trial]
    fault: str = ""


class AgentInvestigation(Investigation):
    """Leaves the turns to `evolver.harness`. A run that was cut short by a restart is replayed, like a trial."""

    def __init__(self, context: SearchContext, base: Node, agent: EvolverAgent) -> None:
        super().__init__(context, base)
        self._agent = self._tools.sandbox.agent = agent
        self._tried: dict[str, Json] = {}
        self._tokens, self._fault = 0, ""

    def ask(self, prompt: EvolverPrompt, attempt: int, so_far: str, follow_up: str, draft: Draft) -> EvolverCall:
        """Return the agent's answer, and give `draft` its changes. `follow_up` answers its earlier reply `so_far`."""
        context, run = self._context, self._context.run
        if prompt.choices:
            return context.evolver_model.ask(prompt, attempt, so_far, follow_up)
        key = f"agent/{prompt.iteration}{prompt.step}/{attempt}"
        reply, result = run.exchange(prompt.iteration, prompt.step, attempt), run.record(AgentResult, key)
        if reply:
            self._tools.tries += result.tries if result else []
        else:
            task = Task(key, self._instruction(prompt, so_far, self._fault or follow_up), key)
            reply, result = self._run(prompt, attempt, task, draft)
            with run.db.transaction():
                run.save_exchange(reply)
                run.save_record(key, result)
        self._tokens += reply.turns_cost.tokens
        self._fault = f"On your first try, {result.fault}." if result and result.fault else ""
        if result and result.fault:
            raise EditError("unfinished", result.fault)
        if result and result.changes:
            files = {**draft.harness.files, **from_saved(result.changes)}
            draft.harness = replace_files(draft.harness, {path: file for path, file in files.items() if file})
            draft.written = draft.has_working_edit = True
        return reply

    def _instruction(self, prompt: EvolverPrompt, so_far: str, follow_up: str) -> str:
        guide = self._context.prompts.render(
            "investigate_agent",
            base=prompt.base,
            is_proposer=prompt.step != "reflect",
            turns=self._limits.turns,
            tokens=self._limits.investigation_tokens - self._tokens,
            tries=self._tools.tries_left,
            so_far=clip(so_far, 4000),
            follow_up=clip(follow_up, 8000),
        )
        room = min(MAX_BRIEFING_TOKENS, int(BRIEFING_SHARE * self._context.evolver_model.room()))
        return f"{prompt.render(room - estimate_tokens(guide))}\n\n{guide}"

    def _run(self, prompt: EvolverPrompt, attempt: int, task: Task, draft: Draft) -> tuple[EvolverCall, AgentResult]:
        context, sandbox, tried = self._context, self._tools.sandbox, len(self._tools.tries)
        model = self._agent.models["reflector" if prompt.step == "reflect" else "proposer"]
        if context.evolver_model.policy.adapter and not model.config.adapter:
            raise BadInput("an evolver that is being trained cannot work through evolver.harness; remove that key")
        if (tokens := self._limits.investigation_tokens - self._tokens) <= 0:
            raise EditError("unfinished", "the evolver's agent has used up evolver.investigation_tokens")
        calls = {"max_calls": self._limits.turns + 1} if self._limits.turns else {}
        limits = SandboxConfig().model_copy(update={"max_tokens": tokens, **calls})
        gateway = Gateway(model, limits, task.id, 0, origin=Origin(self._agent.harness, task))
        changes, written, fault = dict[str, File | None](), b"", ""
        try:
            ran = self._play(task, gateway, draft)
            self._check_setup(ran, gateway)
            # An agent that was stopped may have made half of an edit.
            if ran.exit_code != 0:
                cause = ran.note or f"ended with exit status {ran.exit_code}: {one_line(ran.output[-300:], 300)}"
                raise EditError("unfinished", f"the evolver's agent {cause}")
            written = sandbox.read(f"{ROOT}/{ANSWER_FILE}")
            changes |= changes_between(draft.harness.files, sandbox.files()) if prompt.step != "reflect" else {}
        except (EditError, SandboxLost) as error:
            fault = valid_utf8(f"{error}; what it changed was undone")
        finally:
            sandbox.close()
        for warning in sorted(gateway.warnings):
            context.warn(f"evolver.harness: {warning}")
        reply = self._reply(prompt, attempt, task, gateway, written.decode(errors="replace"))
        if changes:  # An agent such as aider writes its edits in its reply, and has applied them itself.
            parsed = parse_edits(reply.text, draft.harness.files)
            reply = reply.model_copy(update={"text": (parsed.reason if parsed.actions else reply.text) or NO_REASON})
        return reply, AgentResult(changes=to_saved(changes), tries=self._tools.tries[tried:], fault=fault)

    def _play(self, task: Task, gateway: Gateway, draft: Draft) -> ExecResult:
        context, server = self._context, ToolServer(gateway)
        server.offer({"try": lambda arguments: self._try(arguments, draft)})

        def serve(path: str, body: bytes, send: Callable[[bytes], None]) -> tuple[int, bytes]:
            if path.startswith("/tools/"):
                return server.serve(path.removeprefix("/tools/"), body)
            try:
                return gateway.handle(path, body, send)
            except LimitPassed as over:
                raise LimitPassed(f"{over} (evolver.turns, evolver.investigation_tokens)") from None

        model, has_dependencies = self._limits, bool(self._agent.dependencies)
        environment = harness_environment(task, model, has_dependencies=has_dependencies, coverage=False)
        files = task_files(task, task.instruction, context.bpe)
        return self._tools.sandbox.run_agent(draft.harness, self._tools.tries, files, environment, serve)

    def _try(self, arguments: Json, draft: Draft) -> Json:
        """Serve sandbox/try_draft.py, which sends harness/ as it is now, and writes the evidence that it gets back."""
        try:
            trying = Draft.on(self._context, replace_files(draft.harness, _read_files(arguments["files"])))
        except EditError as error:
            raise ValueError(f"not run, as this edit would be refused: {error}") from None
        # An agent's shell may give up on a long try. Asking again then costs it nothing.
        if (key := f"{trying.harness.digest} {arguments['tasks']}") not in self._tried:
            before, evidence = len(self._tools.tries), self._context.evidence_files
            (output,) = self._tools.run("", [ToolCall("try", str(arguments["tasks"]))], trying, TRY_RESULT_CHARS)
            texts = [evidence.trial_files(try_folder(trial), trial) for trial in self._tools.tries[before:]]
            files = {path: zlib.decompress(each[path].data).decode(errors="replace") for each in texts for path in each}
            self._tried[key] = {"output": output, "files": files}
        return self._tried[key]

    @staticmethod
    def _check_setup(ran: ExecResult, gateway: Gateway) -> None:
        """Raise BadInput if the agent failed for a reason that would end each of its runs."""
        if ran.exit_code != 0 and (cause := gateway.unsupported or gateway.refusal):
            raise BadInput(f"evolver.harness ended on a refused model call: {one_line(cause, 600)}")
        if ran.exit_code != 0 and not gateway.calls_started:
            cause = ran.note or f"exit status {ran.exit_code}"
            raise BadInput(f"evolver.harness does not start ({cause}): {one_line(ran.output[-400:], 400)}")

    def _reply(self, prompt: EvolverPrompt, attempt: int, task: Task, gateway: Gateway, written: str) -> EvolverCall:
        """Record the run. Its answer is the answer file, or else the last reply of its longest conversation."""
        answered = [call for call in gateway.calls if "choices" in call.response]
        main = max(reversed(answered), key=lambda call: len(call.request["messages"]), default=None)
        said = read_reply(main.response) if main and not written.strip() else None
        messages = main.request["messages"] if main else []
        first_turn = next((at for at, each in enumerate(messages) if each.get("role") == "assistant"), len(messages))
        return EvolverCall(
            iteration=prompt.iteration,
            step=prompt.step,
            attempt=attempt,
            base=prompt.base,
            model=str(self._limits.model),
            messages=[{"role": "user", "content": task.instruction}, *messages[first_turn:]],
            tasks=self._context.run.state.tasks_seen,
            text=said.text if said else written[:MAX_ANSWER_CHARS],
            truncated=bool(said and said.truncated),
            turns=len(answered),
            turns_cost=sum((call.cost for call in answered), Cost()),
        )


def open_investigation(context: SearchContext, base: Node) -> Investigation:
    """Begin an investigation of `base`: by `evolver.harness` if there is one, and else by the model's own turns."""
    agent = context.evolver_agent
    return AgentInvestigation(context, base, agent) if agent else Investigation(context, base)


def _read_files(sent: Json) -> Files:
    files = {}
    for path, (kind, data) in sent.items():
        if kind not in ("file", "executable", "link") or not is_inside(path):
            raise ValueError(f"{path[:100]} is no file of a harness")
        if not any(map(is_left_out, path.split("/"))):
            files[path] = File(base64.b64decode(data), kind)
    return files
