"""All that a user of the release 14bb8f2 could name is still there.

make_stored.py wrote the listings in stored/ by running the functions of released.py on that release. A test here
fails if something is taken away or renamed. Adding is free, and the listings are never made again.
"""

import json

import pytest
from released import STORED, interface, missing, template_values, unpack

from support.campaign import EXTRACT, append, by_role, decide


def test_every_command_flag_config_key_result_field_and_public_name_is_still_there():
    assert missing(interface(), "interface") == {}


def test_a_name_that_is_lost_would_be_seen():
    listing = json.loads((STORED / "interface.json").read_text())
    listing["evo2 search"].remove("--out VALUE")
    listing["campaign keys"].remove("search.racing.enabled")
    listing["evo2.SearchResult"].remove("verdict.gain")
    listing["evo2_sdk"].remove("run: timeout_s=")
    assert missing(listing, "interface") == {
        "evo2 search": ["--out VALUE"],
        "campaign keys": ["search.racing.enabled"],
        "evo2.SearchResult": ["verdict.gain"],
        "evo2_sdk": ["run: timeout_s="],
    }


def test_the_released_templates_render_as_a_users_own_and_are_given_all_that_they_were(tmp_path, server):
    assert missing(template_values(tmp_path, server), "template-values") == {}


@pytest.mark.parametrize("copied", ["[!_]*.j2", "_*.j2"], ids=["prompts", "included parts"])
def test_a_user_may_have_copied_only_some_templates(toy, copied):
    (toy.folder / "own").mkdir()
    for path in (unpack("prompts", toy.folder) / "prompts").glob(copied):
        (toy.folder / "own" / path.name).write_text(f"From my own copy.\n{path.read_text()}")
    toy.server.script = by_role(proposer=[append("# No cure."), EXTRACT], reflector=decide("revise", "Cut prose."))
    result = toy.search("search.prompts=own", "tasks.split={search: 1}")
    asked = [*toy.server.asked("proposer"), *toy.server.asked("reflector")]
    assert ["From my own copy." in request.prompt for request in asked] == [True] * 3
    assert result.best == "1b"
