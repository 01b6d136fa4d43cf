"""What long episodes and variants of a large harness cost in disk and memory. Usage: growth.py FOLDER

Both run real commands in bubblewrap against a scripted model. The text is the source of Python's standard library.
"""

import os
import sys
import sysconfig
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from evo2.sandboxes.cache import folder_size
from support.campaign import ToyCampaign, by_role
from support.fake_openai import FakeOpenAI, chat_reply

TURN, CALLS = 2800, (15, 150)
LINES, FILES, VARIANTS = 1_000_000, 1900, 20
HISTORIES = {
    "Every turn": "turns",
    "One growing message": "[user('\\n'.join(turn['content'] for turn in turns))]",
    "The last 50 turns": "turns[:1] + turns[1:][-100:]",
    "A step counter first": "[user(f'Step {step}'), *turns]",
}
AGENT = """\
import os
from evo2_sdk import chat
user = lambda text: dict(role="user", content=text)
text, turns = open(os.environ["EVO2_HARNESS"] + "/text").read(), [user("Read on.")]
for step in range({calls}):
    turns += [dict(role="assistant", content=chat({history})), user(text[step * {turn} :][:{turn}])]
"""
SOURCE = "".join(path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))


def new_world(folder, server):
    folder.mkdir(parents=True)
    return ToyCampaign(folder, server)


def finish(process):
    printed = process.communicate()
    assert process.returncode == 0, printed


def episodes(folder, server):
    def reply(request):
        server.requests.clear()
        return chat_reply("Go on.", usage=(1, 1))

    server.script = reply
    for number, (name, history) in enumerate(HISTORIES.items()):
        sizes = []
        for calls in CALLS:
            toy = new_world(folder / f"{number}-{calls}", server)
            toy.tasks(1)
            toy.harness(AGENT.format(calls=calls, history=history, turn=TURN), files={"text": SOURCE[:500_000]})
            assert toy.eval().usage.executor_calls == calls
            sizes.append(folder_size(toy.out / "traces"))
        print(
            f"{name}: a trace of {sizes[0] / 1000:.0f} kB at {CALLS[0]} calls, {sizes[1] / 1000:.0f} kB at {CALLS[1]}"
        )


def variants(folder, server):
    toy, proposals = new_world(folder, server), []
    toy.tasks(3)
    per_file = LINES // FILES + 1
    lines = (f"v{number} = 1\n" for number in range(FILES * per_file))
    toy.harness(files={f"lib/{n % 40}/m{n}.py": "".join(next(lines) for _ in range(per_file)) for n in range(FILES)})
    os.environ["EVO2_CACHE"] = str(folder / "cache")

    def propose(request):
        proposals.append(number := len(proposals) + 1)
        if number in (1, VARIANTS // 2, VARIANTS):
            host = psutil.Process(process.pid)
            print(
                f"Proposal {number}: processor {sum(host.cpu_times()[:2]):.1f} s, "
                f"memory {host.memory_info().rss >> 20} MB, "
                f"mounted copies {folder_size(folder / 'cache/owners') >> 20} MB, run {folder_size(toy.out) >> 20} MB"
            )
        return f"Add a note.\n\nnote{number}.py\n```python\nX = {number}\n```\n"

    print(f"A harness of {FILES * per_file:,} lines and {folder_size(folder / 'agent') >> 20} MB")
    server.script = by_role(proposer=propose)
    sets = "tasks.split={search: 1, select: 1, test: 1}", "search.builtin_strategies=true"
    finish(process := toy.start("search", f"search.iterations={VARIANTS}", *sets))


if __name__ == "__main__":
    root, stand_in = Path(sys.argv[1]).resolve(), FakeOpenAI()
    episodes(root / "episodes", stand_in)
    variants(root / "variants", stand_in)
