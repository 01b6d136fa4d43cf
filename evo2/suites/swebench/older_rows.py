"""SWE-bench rows from before swebench 5, completed to the rows that it publishes now.

That release moved each repository's commands from the package into the rows, so the older rows need this table.
"""

from dataclasses import replace

from evo2.core.errors import BadInput, one_line
from evo2.core.text import Json
from evo2.suites.swebench.eval_scripts import PIP, Commands, SourceRow, eval_script

PARSERS = {
    "astropy/astropy": "astropy",
    "django/django": "django",
    "marshmallow-code/marshmallow": "marshmallow",
    "matplotlib/matplotlib": "matplotlib",
    "mwaskom/seaborn": "seaborn",
    "pallets/flask": "flask",
    "psf/requests": "requests",
    "pvlib/pvlib-python": "pvlib",
    "pydata/xarray": "xarray",
    "pydicom/pydicom": "pydicom",
    "pylint-dev/astroid": "astroid",
    "pylint-dev/pylint": "pylint",
    "pytest-dev/pytest": "pytest",
    "pyvista/pyvista": "pyvista",
    "scikit-learn/scikit-learn": "scikit",
    "sphinx-doc/sphinx": "sphinx",
    "sqlfluff/sqlfluff": "sqlfluff",
    "sympy/sympy": "sympy",
}
ADDED_STEPS = {
    "astropy__astropy-8707": f"{PIP} -q 'pytest<7.2'",
    "astropy__astropy-8872": "export SETUPTOOLS_USE_DISTUTILS=stdlib",
}
WITHDRAWN_TESTS = {
    "astropy__astropy-7606": {"astropy/units/tests/test_units.py::test_compose_roundtrip[]"},
    "django__django-10097": {
        "test_add (generic_inline_admin.tests.GenericInlineAdminWithUniqueTogetherTest)",
        "test_basic_add_GET (generic_inline_admin.tests.GenericAdminViewTest)",
        "test_basic_edit_GET (generic_inline_admin.tests.GenericAdminViewTest)",
        "test_delete (generic_inline_admin.tests.GenericInlineAdminWithUniqueTogetherTest)",
        "test_no_param (generic_inline_admin.tests.GenericInlineAdminParametersTest)",
    },
}
"""With ADDED_STEPS, these are the publisher's later corrections to Verified."""


def completed(place: str, row: SourceRow) -> Json:
    """Return the row with the columns that swebench 5 added. Raises BadInput for another data set's repository."""
    if row.repo not in PARSERS:
        raise BadInput(
            f"{place} has no `eval_script`, and neither SWE-bench nor SWE-Gym publishes a test command for "
            f"{one_line(row.repo, 80)}; use a copy of this data set with the columns eval_script, log_parser, "
            "eval_type and image"
        )
    commands = _commands(row)
    if step := ADDED_STEPS.get(row.instance_id):
        commands = replace(commands, before_tests=[step])
    withdrawn = WITHDRAWN_TESTS.get(row.instance_id, set())
    return row.model_dump() | {
        "PASS_TO_PASS": [name for name in row.PASS_TO_PASS if name not in withdrawn],
        "image": f"swebench/sweb.eval.x86_64.{row.instance_id.lower().replace('__', '_1776_')}:latest",
        "eval_script": eval_script(row, commands, row.written_tests, row.test_arguments),
        "log_parser": f"parse_log_{PARSERS[row.repo]}",
        "eval_type": "pass_and_fail",
    }


def _commands(row: SourceRow) -> Commands:
    match PARSERS[row.repo]:
        case "astropy":
            options = " -vv -o console_output_style=classic --tb=no" * (row.release < (3,))
            return Commands(install=f"{PIP} -e .[test] --verbose", test=f"pytest -rA{options}")
        case "django":
            return _django_commands(row.release)
        case "marshmallow":
            return Commands(install=f"{PIP} -e '.[dev]'")
        case "matplotlib" if row.release < (3,):
            return Commands(install="python setup.py build; python setup.py install")
        case "matplotlib" if row.release >= (3, 8):
            return Commands(install=f'{PIP} --no-build-isolation -e ".[dev]"')
        case "pvlib":
            return Commands(install=f"{PIP} -e .[all]")
        case "requests":
            return Commands(install=f"{PIP} .")
        case "scikit":
            return Commands(install=f"{PIP} -v --no-use-pep517 --no-build-isolation -e .")
        case "seaborn":
            return Commands(install=f"{PIP} -e ." + "[dev]" * (row.release >= (0, 12)), test="pytest --no-header -rA")
        case "sphinx":
            return Commands(install=f"{PIP} -e .[test]", test="tox --current-env -epy39 -v --")
        case "sympy":
            return Commands(test="PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose")
    return Commands()


def _django_commands(release: tuple[int, ...]) -> Commands:
    test = "./tests/runtests.py --verbosity 2" + " --settings=test_sqlite --parallel 1" * (release != (1, 9))
    lang, everything, language = "export LANG=en_US.UTF-8", "export LC_ALL=en_US.UTF-8", "export LANGUAGE=en_US:en"
    if release >= (4,):
        return Commands(test=test)
    if release >= (3,):
        add_locale = "sed -i '/en_US.UTF-8/s/^# //g' /etc/locale.gen && locale-gen"
        return Commands([add_locale, lang, language, everything], test=test)
    setup = [lang, everything, "export PYTHONIOENCODING=utf8", language] if release >= (1, 7) else []
    return Commands(setup, "python setup.py install", test=test)
