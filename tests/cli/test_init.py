"""`evo2 init` with a seed harness of the user's choice."""

import pytest

import evo2
from evo2.core.harness import load_harness


@pytest.mark.parametrize("name", ["opencode", "library:aider"])
def test_the_chosen_harness_is_copied_whole(tmp_path, name):
    config = evo2.init_campaign(tmp_path, harness=name)
    assert "harness: ./harness" in config.read_text()
    assert load_harness(str(tmp_path / "harness")).digest == load_harness(f"library:{name.split(':')[-1]}").digest


def test_a_wrong_name_or_a_harness_that_is_there_writes_nothing(tmp_path):
    with pytest.raises(evo2.BadInput, match="did you mean 'claude-code'"):
        evo2.init_campaign(tmp_path, harness="claude_code")
    assert not list(tmp_path.iterdir())
    evo2.init_campaign(tmp_path).unlink()
    with pytest.raises(evo2.BadInput, match="harness exists already"):
        evo2.init_campaign(tmp_path, harness="codex")
