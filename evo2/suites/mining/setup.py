"""Running the setup command once, and finding copies of the repository that would give fixes away."""

import json
import shlex
from pathlib import Path

from pydantic import BaseModel, ValidationError

from evo2.core.episode import TaskSandbox
from evo2.core.errors import BadInput, one_line
from evo2.core.files import FIXED_TIME, File, read_file
from evo2.core.paths import data_dir
from evo2.core.text import digest
from evo2.suites.mining.context import SCRATCH, MiningContext, is_source
from evo2.suites.repository.environment import EXPORTS, HOME

TIMEOUT_S = 3600
SCRIPT, RESULT, STARTED = (f"{SCRATCH}/{name}" for name in ("snapshot.py", "result", "started"))
VARIABLES = {
    # The sandbox is thrown away, so there is no system to protect from pip.
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    # Python then checks its compiled files by hash. Their times do not survive the snapshot.
    "SOURCE_DATE_EPOCH": str(FIXED_TIME),
}


class _Snapshot(BaseModel):
    copies: list[str]
    parts: int


def save_environment(context: MiningContext, task_file: Path) -> str:
    """The name of a zip file beside the task file, with all that the setup command installs."""
    options = context.options
    key = digest(context.commit, options.setup, options.image, options.workdir)[:8]
    path = task_file.with_name(f"{task_file.stem}.{context.name}-{key}.zip")
    if path.exists():
        return path.name
    context.log("Running the setup command, once")
    with context.sandboxes.open_online(context.repository.tree(context.commit)) as (box, variables):
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in {**variables, **VARIABLES}.items())
        box.put({STARTED: File(b"")})
        ran = box.run(f"{EXPORTS}{exports}mkdir -p $HOME; sleep 0.05; set -e\n{options.setup}", timeout_s=TIMEOUT_S)
        if ran.exit_code != 0:
            raise BadInput(f"the setup command fails; fix --setup. {ran.note or one_line(ran.output[-600:], 600)}")
        snapshot = _snapshot(context, box, since=STARTED, home=HOME)
        partial = path.with_name(f".{path.name}")
        with partial.open("wb") as file:
            file.writelines(box.read(f"{RESULT}.zip.{number}") or b"" for number in range(snapshot.parts))
        partial.replace(path)
    if snapshot.copies:
        context.log(
            f"The setup command installed a copy of the repository, which is left out: {snapshot.copies[0]}. "
            "If the tests need it installed, link it instead, as `pip install -e .` does"
        )
    return path.name


def check_workdir_is_free(context: MiningContext) -> None:
    """Files of a later commit would stay in the workspace, beside those of the task."""
    options = context.options
    with context.sandboxes.open({}, []) as box:
        found = box.take(list(filter(is_source, context.repository.tree(context.commit)))[:100])
    if found:
        raise BadInput(
            f"the image {options.image} has the repository's {min(found)} in {options.workdir}, which would give fixes "
            "away; choose another --workdir, and the image's copy will be hidden"
        )


def find_copies(context: MiningContext) -> list[str]:
    """Paths in the image, or among the host's programs, that hold some version of the repository's source."""
    with context.sandboxes.open(context.repository.tree(context.commit), []) as box:
        copies = _snapshot(context, box).copies
    if copies:
        context.log(f"Tasks will not see the installed copies of the repository: {', '.join(copies)}")
    return copies


def _snapshot(context: MiningContext, box: TaskSandbox, **more: str) -> _Snapshot:
    tracked = list(context.repository.tree(context.commit))
    order = {"tracked": tracked, "sources": list(filter(is_source, tracked)), "to": RESULT, **more}
    box.put({SCRIPT: read_file(data_dir("sandbox") / "mining" / "snapshot.py")})
    ran = box.run(f'"$EVO2_PYTHON" -I {SCRIPT}', timeout_s=TIMEOUT_S, stdin=json.dumps(order).encode())
    try:
        return _Snapshot.model_validate_json(box.read(RESULT) or b"")
    except ValidationError:
        why = ran.note or one_line(ran.output[-200:])
        raise BadInput(f"cannot read the sandbox's files ({why}); raise sandbox.disk_mb, or use --image") from None
