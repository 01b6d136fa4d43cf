"""Changes as a git patch that survives JSON: it is always UTF-8, whatever the files are."""

import tempfile
from pathlib import Path

from evo2.core.errors import BadInput, Outage
from evo2.core.files import Changes, File, Files
from evo2.core.git import Git, tree_script


def fits_in_git(path: str) -> bool:
    return not any(part.lower().rstrip(". ") in (".git", "git~1") for part in path.replace("\\", "/").split("/"))


def make_patch(before: Files, changes: Changes) -> str:
    """Return the changes as a patch. `before` has the old files. Text that is not UTF-8 is encoded as binary."""
    binary = {path for path, file in changes.items() if any(_is_binary(each) for each in (file, before.get(path)))}
    parts = [(changes.keys() - binary, ""), (binary, "* -diff\n")]
    return "".join(
        _diff(
            {path: before[path] for path in paths if path in before},
            {path: file for path in paths if (file := changes[path])},
            attributes,
        )
        for paths, attributes in parts
        if paths
    )


def _is_binary(file: File | None) -> bool:
    return file is not None and file.kind != "link" and file.text is None


def _diff(before: Files, after: Files, attributes: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        git = Git.bare(Path(folder))
        try:
            git.output("init", "--bare", "--quiet", "--template=")
            Path(folder, "info").mkdir()
            Path(folder, "info/attributes").write_text(attributes)
            git.output("fast-import", "--quiet", stdin=tree_script("before", before) + tree_script("after", after))
            return git.output("diff-tree", "-p", "--binary", "--no-renames", "before", "after").decode(errors="replace")
        except BadInput as error:
            raise Outage(f"cannot make a patch: {error}") from None
