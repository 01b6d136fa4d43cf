"""The layout of the tree of variants: a column for each depth, a row for each leaf."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from evo2.core.records import Node

MARGIN = 24
SHADES = 5
MAX_LABELLED = 60
"""A larger tree is drawn small, so that its shape can be seen."""


@dataclass(frozen=True)
class Scale:
    box_width: int
    box_height: int
    column: int
    row: int
    labelled: bool


LARGE = Scale(box_width=104, box_height=26, column=136, row=40, labelled=True)
SMALL = Scale(box_width=20, box_height=12, column=36, row=15, labelled=False)


@dataclass(frozen=True)
class Box:
    node: Node
    x: int
    y: int
    """These place the middle of its left side."""
    shade: int | None
    """From 0, the run's lowest score, to SHADES - 1, its highest."""


@dataclass(frozen=True)
class Edge:
    kind: str
    """`parent`, `lineage` (on the way to the best variant) or `crossover`."""
    path: str


@dataclass(frozen=True)
class TreeFigure:
    width: int
    height: int
    boxes: list[Box]
    edges: list[Edge]
    lowest: float | None
    highest: float | None
    scale: Scale
    shades: int = SHADES


def lineage(nodes: Sequence[Node], node_id: str | None) -> set[str]:
    """This node and its ancestors."""
    parents, found = {node.id: node.parent for node in nodes}, set()
    while node_id in parents:
        found.add(node_id)
        node_id = parents[node_id]
    return found


def tree_figure(nodes: Sequence[Node], best: str | None) -> TreeFigure | None:
    if not nodes:
        return None
    scores = [node.score for node in nodes if node.score is not None]
    lowest, highest = min(scores, default=None), max(scores, default=None)
    trunk, scale = lineage(nodes, best), LARGE if len(nodes) <= MAX_LABELLED else SMALL
    ends = (lowest or 0, highest or 0)
    boxes = {
        node.id: Box(node, MARGIN + depth * scale.column, MARGIN + row * scale.row, _shade(node.score, ends))
        for node, depth, row in _places(nodes, trunk)
    }
    edges = [
        Edge("lineage" if node.id in trunk else "parent", _elbow(boxes[node.parent], boxes[node.id], scale))
        for node in sorted(nodes, key=lambda node: node.id in trunk)
        if node.parent
    ]
    edges += [
        Edge("crossover", _curve(boxes[node.donor], boxes[node.id], scale)) for node in nodes if node.donor in boxes
    ]
    width = max(box.x for box in boxes.values()) + scale.column + MARGIN
    height = max(box.y for box in boxes.values()) + MARGIN
    return TreeFigure(width, height, list(boxes.values()), edges, lowest, highest, scale)


def _places(nodes: Sequence[Node], trunk: set[str]) -> list[tuple[Node, int, int]]:
    """Each node's depth and row. The trunk takes the top row, where it shows however tall the tree is."""
    children = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.id not in trunk):
        children[node.parent].append(node)
    places, row, waiting = [], 0, [(nodes[0], 0)]
    while waiting:
        node, depth = waiting.pop()
        places.append((node, depth, row))
        waiting += [(child, depth + 1) for child in reversed(children[node.id])]
        row += not children[node.id]
    return places


def _shade(score: float | None, ends: tuple[float, float]) -> int | None:
    if score is None:
        return None
    span = ends[1] - ends[0]
    return round((SHADES - 1) * ((score - ends[0]) / span if span else score))


def _elbow(parent: Box, child: Box, scale: Scale) -> str:
    start = parent.x + scale.box_width
    return f"M{start} {parent.y}H{(start + child.x) // 2}V{child.y}H{child.x}"


def _curve(donor: Box, child: Box, scale: Scale) -> str:
    """Return a crossover's path. It ends on the child's side that faces the donor, and avoids the row's boxes."""
    start, bend = donor.x + scale.box_width, scale.column - scale.box_width
    end, turn = (child.x, -bend) if donor.x < child.x else (child.x + scale.box_width, bend)
    dip = scale.row * 2 // 3 if donor.y == child.y else 0
    return f"M{start} {donor.y}C{start + bend} {donor.y + dip} {end + turn} {child.y + dip} {end} {child.y}"
