"""Harnesses that the user gives as parents, for GRPO or for a comparison."""

from collections.abc import Mapping

from evo2.core.errors import BadInput
from evo2.core.harness import Harness, load_harness
from evo2.core.records import Node
from evo2.core.secrets import check_no_secret
from evo2.evaluate.inputs import private_paths
from evo2.search.context import SearchContext
from evo2.search.inputs import SearchInputs


def load_parent(inputs: SearchInputs, source: str) -> Harness:
    """Load a harness from a folder or the library."""
    campaign = inputs.campaign
    return inputs.harness if source == campaign.harness else load_harness(source, private_paths(campaign))


def checked_parents(inputs: SearchInputs, parents: Mapping[str, Harness]) -> dict[str, Harness]:
    """Return the parents by source, each once. Raises BadInput if one holds a secret or cannot run in this campaign."""
    for source, harness in parents.items():
        check_no_secret(harness.files, inputs.campaign.not_secret, "sent to the evolver")
        if harness.dependencies != inputs.harness.dependencies:
            raise BadInput(f"{source} has other dependencies than the campaign's harness; give it a run of its own")
    return dict({harness.digest: (source, harness) for source, harness in parents.items()}.values())


def add_parent(context: SearchContext, source: str, harness: Harness) -> Node:
    """Add a harness to the tree as one more root, with no score yet, unless it is there already."""
    tree = context.tree
    return tree.holder_of(harness) or tree.add(f"p{len(tree.nodes())}", None, harness, reason=source)
