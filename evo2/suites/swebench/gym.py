"""SWE-Gym (Pan et al. 2024). Its grader is a fork of swebench 2, which cannot be installed beside swebench 5."""

import re

from evo2.core.text import Json
from evo2.suites.rows import check_row
from evo2.suites.swebench import official
from evo2.suites.swebench.eval_scripts import PIP, Commands, SourceRow, eval_script
from evo2.suites.swebench.official import OfficialReport
from evo2.suites.swebench.older_logs import verbose_statuses, without_colours
from evo2.suites.swebench.rules import OLDER_ACCEPTED, Instance, Rules, first_that_applies

REPOSITORIES = {
    "bokeh/bokeh",
    "conan-io/conan",
    "dask/dask",
    "facebookresearch/hydra",
    "getmoto/moto",
    "iterative/dvc",
    "modin-project/modin",
    "pandas-dev/pandas",
    "project-monai/monai",
    "pydantic/pydantic",
    "python/mypy",
}
ONE_PROCESS = "pytest -n0 -rA"


class GymRules(Rules):
    """The rules of SWE-Gym/SWE-Bench-Fork at commit 242429c."""

    name = "swe-gym"

    def read(self, place: str, value: Json) -> Instance:
        row = check_row(place, value, SourceRow)
        arguments = row.test_arguments
        if row.repo == "python/mypy":
            arguments = ['"{}"'.format(" or ".join(re.findall(r"\[case ([^\]]+)\]", row.test_patch)))]
        added = {
            "image": f"xingyaoww/sweb.eval.x86_64.{row.instance_id.lower().replace('__', '_s_')}:latest",
            "eval_script": eval_script(row, _commands(row), row.changed_tests, arguments),
        }
        return Instance(row.problem_statement, row.model_dump(exclude={"problem_statement"}) | added)

    def apply_command(self, row: Json) -> str:
        return first_that_applies("git apply -v", "patch --batch --fuzz=5 -p1 -i")

    def script(self, row: Json) -> str:
        return str(row["eval_script"])

    def report(self, row: Json, log: str) -> OfficialReport:
        if "applied patch" not in log.lower():
            return official.UNUSABLE
        log = official.short_lines(log, row)
        if row["repo"] == "pydantic/pydantic":
            statuses = verbose_statuses(re.sub(r"FAILED[^\S\n]*\[.*?\]", "FAILED", without_colours(log)))
        else:
            statuses = official.PARSERS["parse_log_pytest"](log, None)
        return official.report_of_statuses(row, statuses, OLDER_ACCEPTED)


def _commands(row: SourceRow) -> Commands:
    release = row.release
    match row.repo.lower().partition("/")[2]:
        case "bokeh":
            old = 'pip install "setuptools<66" "jinja2<3.1"; printf "1\n" | python setup.py develop; bokeh sampledata;'
            new = f"{PIP} -e .; {PIP} bokeh_sampledata;"
            return Commands(install=old if release < (3,) else new, test="pytest -rA -n0")
        case "conan":
            pin = "echo 'cython<3' > /tmp/constraint.txt; export PIP_CONSTRAINT=/tmp/constraint.txt; "
            install = "; ".join(f"{PIP} -r conans/requirements{part}.txt" for part in ("", "_server", "_dev"))
            install = pin * (release < (1, 60) or release == (2, 0)) + install
            return Commands(["export PYTHONPATH=${PYTHONPATH:-}:$(pwd)"], install, test=ONE_PROCESS)
        case "dask":
            return Commands(install=f"{PIP} --no-deps -e .", test=f"{ONE_PROCESS} --color=no")
        case "dvc":
            return Commands(install=_dvc_install(release))
        case "hydra":
            return Commands(install=_hydra_install(release), test="pytest -rA --tb=long")
        case "modin":
            pins = f" {PIP} numpy==1.23.1 protobuf==3.20.1;" * (release < (0, 20))
            return Commands(install=f"{PIP} -e .;{pins}", test=ONE_PROCESS)
        case "monai":
            steps = [
                r"sed -i '/^git+https:\/\/github.com\/Project-MONAI\//d' requirements-dev.txt",
                f"{PIP} types-pkg-resources==0.1.3 pytest",
                "pip install -r requirements-dev.txt",
                "python setup.py develop",
            ]
            return Commands(install="; ".join(steps))
        case "mypy":
            runner = "pip install pytest pytest-xdist; " * (release < (1,))
            test = "pytest -rA -k" if release >= (1, 7) else f"{ONE_PROCESS} -k"
            return Commands(install=f"{PIP} -r test-requirements.txt; {PIP} -e .; {runner}hash -r", test=test)
        case "pandas":
            build = f"{PIP} -ve . --no-build-isolation -Ceditable-verbose=true; pip uninstall pytest-qt -y;"
            return Commands(install=f"{PIP} 'numpy<2'; " * (release < (2, 2)) + build, test="pytest -rA --tb=long")
        case "pydantic":
            return Commands(
                install='export PATH="$HOME/.local/bin:$PATH"; pdm add pre-commit; make install;',
                test="pytest -rA --tb=short -vv -o console_output_style=classic --no-header",
            )
    return Commands(install="make init", test=ONE_PROCESS)


def _dvc_install(release: tuple[int, ...]) -> str:
    steps = [
        "--upgrade pip wheel GitPython",
        f'"cython<3.0.0" && {PIP} --no-build-isolation pyyaml==5.4.1',
        "git+https://github.com/iterative/mock-ssh-server.git || true",
        "-r tests/requirements.txt || true",
        "-r test-requirements.txt || true",
        '-e ".[tests,dev,all_remotes,all,testing]"',
        *(['"numpy<=1.20"', '"pytest<8"'] if release < (3, 4) else []),
    ]
    return "; ".join(f"{PIP} {step}" for step in steps)


def _hydra_install(release: tuple[int, ...]) -> str:
    isort, listed = "github.com/timothycrosley/isort", "requirements/requirements.txt"
    repairs = [
        f"sed -i 's|isort@git+git://{isort}|isort@git+https://{isort}|g' requirements/dev.txt",
        f'{{ tail -n1 {listed} | grep -q "." && echo ""; }} >> {listed}',
        f'echo "pip==24.0" >> {listed}',
        'pip install "pip==24.0"',
    ]
    return "; ".join([*repairs * (release < (1, 3)), "pip install -r requirements/dev.txt", "pip install -e ."])
