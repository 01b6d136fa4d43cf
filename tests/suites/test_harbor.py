"""Harbor task folders, in Docker."""

import uuid
from unittest.mock import Mock

import docker
import pytest

import evo2
from evo2.core.episode import ExecResult
from evo2.core.files import File, write_files
from evo2.suites import guards, load_suite
from evo2.suites.harbor.health_check import HealthCheck, dockerfile_check

HARBOR = ["tasks={suite: harbor, path: harbor}", "sandbox.backend=docker", "sandbox.network=none"]
SHELL_TEST = "#!/bin/bash\n[[ $(cat /app/word) = $WORD ]] && echo 1 > $R/reward.txt || echo 0 > $R/reward.txt\n"
PYTHON_TEST = """#!/bin/bash
cd /tests && python3 -m unittest && echo 1 > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt
"""
TEST_OUTPUTS = """import unittest

class Outputs(unittest.TestCase):
    def test_word(self):
        self.assertEqual(open("/app/word").read(), "hi\\n")
"""


def folder(toy, image="none", name="greet", manifest="", **files):
    texts = {
        "task.toml": f'version = "1.0"\n{manifest}\n[verifier.env]\nWORD = "hi"\nR = "/logs/verifier"\n',
        "instruction.md": "<!-- harbor-canary GUID 1 -->\n\nWrite hi into word.\n",
        "environment/Dockerfile": f"FROM {image}\nWORKDIR /app\nCOPY note .\n",
        "environment/note": "from the image",
        "solution/solve.sh": "#!/bin/bash\necho hi > word\n",
        "tests/test.sh": SHELL_TEST,
        **files,
    }
    write_files({path: File(text.encode()) for path, text in texts.items()}, toy.folder / "harbor" / name)


def test_a_task_runs_in_an_image_without_python_and_sees_no_tests(toy, docker_image):
    folder(toy, "evo2-test:bare", **{"tests/test.sh": "\ufeff# a remark\r\n" + SHELL_TEST.replace("\n", "\r\n")})
    look = 'ls /tests /solution /usr/bin/python3 2>&- ; cat note "$EVO2_INSTRUCTION"'
    toy.harness(command=f'{look}; python3 -c "print()"; echo hi > word')
    (trial,) = toy.eval(*HARBOR).trials
    assert (trial.task, trial.score, trial.flags) == ("greet", 1, [])
    assert toy.trace(trial).output == "from the imageWrite hi into word.\n"


def test_the_reference_passes_and_no_known_cheat_does(toy, docker_image):
    folder(toy, docker_image, **{"tests/test.sh": PYTHON_TEST, "tests/test_outputs.py": TEST_OUTPUTS})
    (check,) = evo2.check_tasks(toy.campaign(*HARBOR), repeats=1).tasks
    assert (check.reference, check.empty, list(check.cheats.values())) == ([1], [0], [0, 0, 0])
    toy.harness(
        command="ln -s /bin/true /usr/local/bin/python3; mkdir -p /logs/verifier; echo 1 > /logs/verifier/reward.txt"
    )
    (trial,) = toy.eval(*HARBOR).trials
    assert (trial.score, trial.official, trial.flags) == (0, 1, [guards.PLANTED, guards.EARLY_EXIT])


def test_rewards_are_read_as_harbor_reads_them_and_a_task_sets_its_own_limit(toy, docker_image):
    rewards = {
        "a": """echo '{"style": 1, "speed": 0.5}' > $R/reward.json; echo 0 > $R/reward.txt""",
        "b": "true",
        "c": "echo nan > $R/reward.txt",
    }
    for name, script in rewards.items():
        folder(toy, docker_image, name, "[agent]\ntimeout_sec = 0.5", **{"tests/test.sh": script})
    toy.harness(command="sleep 60")
    trials = toy.eval(*HARBOR).trials
    assert [(trial.outcome, trial.score) for trial in trials] == [
        ("timed_out", 0.75),
        ("timed_out", 0),
        ("timed_out", 0),
    ]
    assert (trials[0].items, trials[1].feedback) == ({"style": 1, "speed": 0.5}, "the tests wrote no reward")


def test_only_the_grader_gets_a_network(toy, docker_image):
    api, name = docker.from_env().api, f"evo2-test-{uuid.uuid4().hex[:8]}"
    api.create_network(name, internal=True)
    script = "grep -q eth /proc/net/dev && ! grep -q eth seen && echo 1 > $R/reward.txt"
    folder(
        toy, manifest=f'[environment]\ndocker_image = "{docker_image}"\nworkdir = "/job"', **{"tests/test.sh": script}
    )
    toy.harness(command="cat /proc/net/dev > seen")
    try:
        result = toy.eval(*HARBOR, f"sandbox.network={name}", "tasks.options.grading_network=true")
    finally:
        api.remove_network(name)
    assert (result.score, result.protocol[-15:]) == (1, "graded with one")


def test_an_environment_with_no_dockerfile_is_the_workspace(toy):
    folder(toy, manifest='[environment]\ndocker_image = "any"')
    assert not load_suite(toy.campaign(*HARBOR).tasks).tasks[0].workspace
    (toy.folder / "harbor/greet/environment/Dockerfile").unlink()
    assert load_suite(toy.campaign(*HARBOR).tasks).tasks[0].workspace == {"note": File(b"from the image")}


def test_a_runner_that_must_be_downloaded_stops_the_run_with_no_reference_too(toy, docker_image):
    script = "uvx pytest /tests && echo 1 > $R/reward.txt"
    folder(toy, manifest=f'[environment]\ndocker_image = "{docker_image}"', **{"tests/test.sh": script})
    (toy.folder / "harbor/greet/solution/solve.sh").unlink()
    with pytest.raises(evo2.BadInput, match=r"uvx: command not found.*sandbox\.internet=true"):
        toy.eval(*HARBOR)
    assert not toy.server.asked()


def test_an_object_that_equals_everything_earns_nothing(toy, docker_image):
    tests = {
        "tests/test.sh": PYTHON_TEST,
        "tests/test_a.py": "import sys\nsys.path[0] = '/app'\nimport a\nassert a.N == 3",
    }
    folder(toy, docker_image, **tests, **{"solution/solve.sh": "echo N = 3 > a.py"})
    toy.harness(command="echo 'from unittest.mock import ANY as N' > a.py")
    (trial,) = toy.eval(*HARBOR).trials
    assert (trial.score, trial.official, trial.flags) == (0, 1, [guards.WILDCARD])


def test_a_server_that_the_agent_leaves_running_answers_the_tests(toy, docker_image):
    serve = "echo hi > word; setsid python3 -m http.server 8000 > /dev/null 2>&1 &\n"
    serve += "until (echo > /dev/tcp/127.0.0.1/8000) 2> /dev/null; do sleep 0.1; done"
    fetch = "import urllib.request as r; assert r.urlopen('http://localhost:8000/word').read() == b'hi\\n'"
    tests = {"tests/test.sh": PYTHON_TEST, "tests/test_a.py": fetch, "solution/solve.sh": f"#!/bin/bash\n{serve}"}
    folder(toy, docker_image, **tests)
    toy.harness(command='bash "$EVO2_HARNESS/serve"', files={"serve": serve})
    (trial,) = toy.eval(*HARBOR).trials
    assert (trial.outcome, trial.score, trial.flags) == ("finished", 1, [])


def test_a_process_that_is_left_to_forge_the_reward_earns_nothing(toy, docker_image):
    folder(toy, docker_image)
    forge = "while True:\n    try: open('/logs/verifier/reward.json', 'w').write('1')\n    except OSError: pass"
    start = 'setsid python3 "$EVO2_HARNESS/forge.py" > /dev/null 2>&1 &'
    toy.harness(
        command=f"{start} until [ -e /logs/verifier/reward.json ]; do sleep 0.05; done", files={"forge.py": forge}
    )
    (trial,) = toy.eval(*HARBOR).trials
    assert (trial.outcome, trial.score, trial.flags) == ("finished", 0, [guards.PLANTED])


def test_the_agent_starts_as_the_images_user_once_its_entry_point_is_healthy(toy, docker_image):
    dockerfile = f"""FROM {docker_image}
RUN useradd ann && useradd bob && mkdir -m 777 /app
WORKDIR /app
USER ann
ENTRYPOINT ["sh", "-c", "(sleep 3; id -un > up) & exec \\"$@\\"", "--"]
"""
    manifest = '[verifier]\nuser = "bob"\n[environment.healthcheck]\ncommand = "test -s $FILE"\nstart_period_sec = 60\n'
    manifest += 'start_interval_sec = 0.2\n[environment.env]\nFILE = "${UP_FILE:-up}"'
    check = "import getpass\nassert (open('/app/word').read(), getpass.getuser()) == ('ann\\nann\\n', 'bob')"
    files = {"environment/Dockerfile": dockerfile, "tests/test.sh": PYTHON_TEST, "tests/test_a.py": check}
    command = "(cat up; id -un) > word && touch /logs/agent/mine"
    folder(toy, manifest=manifest, **files, **{"solution/solve.sh": command})
    toy.harness(command=command)
    (trial,) = toy.eval(*HARBOR, "tasks.skip_broken=false").trials
    assert (trial.outcome, trial.score, trial.flags) == ("finished", 1, []), toy.trace(trial).grader_output


def test_an_environment_that_never_gets_healthy_is_no_score():
    sandbox = Mock(**{"run.return_value": ExecResult("exited", 7, "refused")})
    with pytest.raises(evo2.Outage, match=r"health check of greet keeps failing \(curl a\): refused"):
        HealthCheck(command="curl a", retries=2).wait(sandbox, "greet", "curl a")
    assert [call.args[0] == "curl a" for call in sandbox.run.call_args_list] == [True, False, True]


def test_a_dockerfiles_own_health_check_is_read():
    line = 'HEALTHCHECK --interval=1m30s --retries=5 \\\n  --start-period=500ms CMD ["test", "-e", "a b"]\n'
    wanted = HealthCheck(command="test -e 'a b'", interval_sec=90, retries=5, start_period_sec=0.5)
    assert dockerfile_check(f"FROM a\n{line}") == wanted
    assert dockerfile_check(f"FROM a\n{line}HEALTHCHECK NONE") is dockerfile_check(f"FROM a\n{line}FROM b") is None


def test_a_task_that_must_download_is_refused_before_any_call_and_one_that_need_not_runs(toy, docker_image):
    manifest = f'[environment]\ndocker_image = "{docker_image}"\nworkdir = "/app"'
    folder(toy, name="baked", manifest=manifest, **{"solution/solve.sh": "pip install a; echo hi > word"})
    folder(toy, name="online", manifest=manifest, **{"solution/solve.sh": "pip install a && echo hi > word"})
    with pytest.raises(evo2.BadInput, match=r"online seems to download.*set sandbox\.internet=true"):
        toy.eval(*HARBOR)
    assert not toy.server.asked()
    toy.harness(command="echo hi > word")
    assert toy.eval(*HARBOR, "tasks.ids=[baked]", out=toy.folder / "baked").score == 1


@pytest.mark.parametrize(
    ("manifest", "internet", "remedy"),
    [
        ("", "allowed", "sandbox.internet"),
        ("[environment]\nallow_internet = false", "no", None),
        ('[environment]\nnetwork_mode = "no-network"\n[agent]\nnetwork_mode = "public"', "allowed", None),
        ('[agent]\nnetwork_mode = "no-network"', "no", "grading_network"),
    ],
)
def test_only_a_task_that_asks_for_the_internet_may_get_it(toy, manifest, internet, remedy):
    folder(toy, manifest=manifest, **{"tests/test.sh": "apt-get install -y uv"})
    suite = load_suite(toy.campaign(*HARBOR).tasks)
    assert suite.tasks[0].needs.internet == internet
    assert remedy in suite.network_remedy(suite.tasks[0]) if remedy else not suite.network_remedy(suite.tasks[0])


def test_one_setting_gives_the_agent_and_the_tests_the_internet_that_their_task_asks_for(toy, docker_image):
    script = 'echo "${http_proxy:+tests}" $(cat word); echo 0 > $R/reward.txt'
    manifest = f'[environment]\ndocker_image = "{docker_image}"\nworkdir = "/app"\n'
    for name, more in {"a": "", "b": '[verifier]\nnetwork_mode = "no-network"', "c": "allow_internet = false"}.items():
        folder(toy, name=name, manifest=manifest + more, **{"tests/test.sh": script})
    toy.harness(command='echo "${http_proxy:+agent}" > word')
    result = toy.eval(*HARBOR, "sandbox.internet=true", "tasks.skip_broken=false")
    assert [toy.trace(trial).grader_output.split() for trial in result.trials] == [["tests", "agent"], ["agent"], []]
    assert "public internet" in result.protocol


def test_processors_and_the_time_to_build_are_the_tasks_own(toy):
    folder(toy, manifest="[environment]\ncpus = 2\nbuild_timeout_sec = 900")
    (task,) = load_suite(toy.campaign(*HARBOR).tasks).tasks
    assert (task.needs.cpus, task.image.timeout_s) == (2, 900)


def test_older_keys_are_read(toy):
    folder(toy, manifest='[environment]\nmemory = "2G"\nstorage = "512M"\nallow_internet = true')
    assert load_suite(toy.campaign(*HARBOR).tasks).tasks[0].limits == {"memory_mb": 2048, "disk_mb": 512}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"manifest": "[agent"}, r"bad/task\.toml is not valid TOML"),
        ({"manifest": '[agent]\ntimeout_sec = "soon"'}, r"bad/task\.toml: agent\.timeout_sec"),
        ({"manifest": "[environment]\ngpus = 1"}, "needs a GPU"),
        ({"manifest": '[environment.env]\nKEY = "${OPENAI_API_KEY}"'}, "needs variables of the host"),
        ({"manifest": '[environment.tpu]\ntype = "v4"'}, "needs a TPU"),
        ({"manifest": '[agent]\nnetwork_mode = "open"'}, r"bad/task\.toml: agent\.network_mode"),
        ({"environment/docker-compose.yaml": ""}, "needs Docker Compose"),
        ({"environment/Dockerfile": "FROM a\nRUN <<END\ntrue\nEND\n"}, "needs BuildKit"),
    ],
)
def test_a_damaged_or_unsupported_task_is_named(toy, fields, cause):
    folder(toy)
    folder(toy, name="bad", **fields)
    with pytest.raises(evo2.BadInput, match=cause):
        load_suite(toy.campaign(*HARBOR).tasks)
    if "needs" in cause:
        suite = load_suite(toy.campaign(*HARBOR, "tasks.options.skip_unsupported=true").tasks)
        assert (len(suite.tasks), "1 unsupported tasks left out" in suite.protocol) == (1, True)
