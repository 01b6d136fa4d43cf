"""Write the archives in stored/ with the code and the test helpers of the release 14bb8f2.

This is a record of how they were made. It runs against that release only, and no test imports it:

    mkdir -p /tmp/evo2-stored/release && git archive 14bb8f2 | tar -xC /tmp/evo2-stored/release
    PYTHONPATH=/tmp/evo2-stored/release:/tmp/evo2-stored/release/tests python make_stored.py KIND...

Each archive holds a campaign's folder, its run, and in `released.json` the result that the release gave.
An archive that is committed is never made again.
"""

import importlib
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import released

ROOT = Path("/tmp/evo2-stored")
RELEASE = ROOT / "release"
STORED = Path(__file__).resolve().parent / "stored"

# These are imported by name, since they are the release's modules and not this checkout's.
evo2, estate, experience, agent_training, pupil, standin, study, helpers = map(
    importlib.import_module,
    ["evo2", "estate", "test_experience", "test_agent_training", "pupil", "standin", "test_study", "world"],
)


def configure(world, **sections):
    world.settings |= sections
    world.config.write_text(json.dumps(world.settings, indent=1))


def save_model(world, **options):
    """A run holds its model's name. A name that is found from the working folder holds no path, so the run can move."""
    pupil.save_pupil(world.folder / "models/pupil", hidden=16, **options)
    os.chdir(world.folder / "models")


def make_eval(world):
    world.server.script = lambda request: helpers.solution(request, right=helpers.task_number(request) != 2)
    return world.eval()


def make_interrupted(world):
    """A search that was interrupted after its first edit was paid for, while the reflector was being asked."""
    configure(world, tasks=world.settings["tasks"] | {"split": {"search": 2, "select": 1, "test": 1}})
    world.server.script = helpers.by_role(reflector=standin.error(503, "The server is down."))
    try:
        world.search()
    except evo2.Outage:
        return evo2.read_run(world.out)
    raise AssertionError("the search did not pause")


def make_bundle(world):
    world.tasks(8)
    world.search("tasks.split={search: 1, select: 1, test: 6}")
    evo2.export_run(world.out, "bundle", world.folder / "bundle")
    shutil.rmtree(world.out)
    return evo2.verify_bundle(world.folder / "bundle", [f"tasks.path={world.folder / 'tasks.jsonl'}"])


def make_compare(world):
    world.tasks(5)
    edits = {"weak": pupil.HARMLESS, "strong": pupil.GOOD}
    world.server.script = helpers.by_role(proposer=lambda request: edits[request.body["model"]])
    evolvers = {name: {"model": name, "base_url": world.server.url} for name in edits}
    configure(
        world,
        tasks=world.settings["tasks"] | {"split": {"search": 1, "test": 2}},
        train={"reward": {"tasks": 2}},
        compare={"evolvers": evolvers, "parents": ["agent"], "samples": 1},
    )
    return evo2.run_compare(world.campaign(), world.out)


def make_training(world):
    save_model(world)
    pupil.enrol(world, "pupil")
    pupil.teach(world)
    grpo = {"rounds": 1, "steps": 2, "group": 4, "learning_rate": 0.002}
    configure(world, train=world.settings["train"] | {"runs": ["teachers/*"], "rank": 2, "grpo": grpo})
    return evo2.run_train(world.campaign(), world.out)


def make_agent_learn(world):
    world.harness(experience.NOTING)
    world.tasks(6)
    configure(
        world,
        tasks=world.settings["tasks"] | {"split": {"search": 3, "test": 2}},
        bpe={"consolidator": {"model": "tidy", "base_url": world.server.url, "retries": 0}},
        agent={"batch": 1, "teacher_tasks": 2},
    )
    world.server.script = experience.script(experience.edits(experience.ADD))
    return evo2.learn_experience(world.campaign(), world.out)


def make_agent_train(world):
    save_model(world, replies=["open", "knock", "note shut", agent_training.SKIP])
    (world.folder / "doors.py").write_text(agent_training.SUITE)
    world.harness(agent_training.AGENT)
    teacher = {"model": "teacher", "base_url": world.server.url}
    configure(
        world,
        executor={"model": "pupil", "context_tokens": 512, "max_tokens": 3},
        tasks={"suite": "doors.py:Doors", "split": {"search": 4, "test": 2}},
        bpe={"consolidator": teacher},
        agent={"teacher": teacher, "batch": 2},
        train={
            "rank": 2,
            "sft": {"epochs": 16, "batch": 2, "learning_rate": 0.02, "min_examples": 2},
            "grpo": {"rounds": 1, "steps": 1, "group": 4, "learning_rate": 0.001, "temperature": 2},
        },
    )
    world.server.script = lambda request: (
        agent_training.SKIP if request.role == "consolidator" else "note shut" if request.last == "edit" else "open"
    )
    return evo2.train_agent(world.campaign(), world.out)


def make_study(world):
    world.server.script = helpers.costing(1000, study.reply)
    shared = {**study.SHARED, "budget": {"tokens": 12_000}}
    path = study.write_study(world, methods=["evo2", "dgm", "parallel"], set=shared)
    return evo2.run_study(evo2.load_study(path), world.out)


def make_lineage(world):
    """It ends with an attempt that waits for its owner."""
    world.work(7)
    world.work(8)
    service = world.service("lineage.score_every=1")
    world.answer(proposer=[helpers.append("# No cure."), helpers.EXTRACT])
    service.evolve()
    world.work(9)
    for note in ("Answer in French.", "Parlez français !"):
        service.feedback(note)
    world.answer(reflector=[json.dumps({"same": {"3": 2}}), estate.DECLINE])
    service.evolve()
    service.stop()
    service.resume()
    service.rollback(why="Too eager.")
    world.owner_commits(f"# The owner's remark.\n{helpers.AGENT}")
    world.answer(reflector=helpers.KEEP)
    world.search(out=world.project.parent / "search")
    world.service("lineage.reviewers=[]").promote(world.project.parent / "search")
    shutil.rmtree(world.project.parent / "search")
    return world.service().status()


def pack(name, folder, members):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        # Reports and plots are written again on resuming, and the trainer's log names the machine's paths.
        is_left_out = member.name.endswith(("report.html", "__pycache__", ".pdf", ".svg", "trainer.log"))
        return None if is_left_out else member

    with tarfile.open(STORED / f"{name}.tar.xz", "w:xz", preset=9) as archive:
        for member in sorted(members):
            archive.add(member, member.relative_to(folder), filter=anonymous)


def write_json(name, groups):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in groups.items())
    (STORED / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def make(name):
    if name == "docs":
        pages = [RELEASE / "README.md", RELEASE / "CONTRIBUTING.md", *RELEASE.glob("docs/*.md")]
        return pack(name, RELEASE, pages)
    if name == "prompts":
        return pack(name, RELEASE / "evo2/search", [RELEASE / "evo2/search/prompts"])
    if name == "interface":
        return write_json("interface", released.interface())
    shutil.rmtree(folder := ROOT / name, ignore_errors=True)
    folder.mkdir()
    os.chdir(folder)
    server = standin.StandIn(helpers.by_role())
    if name == "template-values":
        return write_json(name, released.template_values(folder, server))
    world = (estate.Estate if name == "lineage" else helpers.World)(folder, server)
    result = globals()[f"make_{name.replace('-', '_')}"](world)
    server.close()
    (folder / "released.json").write_text(result.model_dump_json(indent=1))
    return pack(name, folder, folder.iterdir())


if __name__ == "__main__":
    assert Path(evo2.__file__).is_relative_to(RELEASE), "put the release on PYTHONPATH"
    os.environ |= {"GIT_TEMPLATE_DIR": "", "OMP_NUM_THREADS": "1"}
    for kind in sys.argv[1:]:
        make(kind)
        print("Made", kind, flush=True)
