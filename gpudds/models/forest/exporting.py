"""A forest's trees in scikit-learn's own forms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.tree import _tree

from gpudds.models.forest.growing import Member
from gpudds_kernels.forest_operations import Tree


def _parents(tree: Tree) -> np.ndarray:
    """Each node's parent, and -1 for the root."""
    lefts, parents = tree.nodes["left"], np.full(len(tree.nodes), -1)
    splits = np.flatnonzero(lefts != np.arange(len(lefts)))
    parents[lefts[splits]] = parents[lefts[splits] + 1] = splits
    return parents


def _climb(tree: Tree, nodes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Go up from `nodes` to the root. Each step has the places of those that still climb, and their nodes."""
    parents, places = _parents(tree), np.arange(len(nodes))
    steps: list[tuple[np.ndarray, np.ndarray]] = []
    while not steps or len(nodes):
        steps.append((places, nodes))
        places, nodes = places[nodes > 0], parents[nodes[nodes > 0]]
    return steps


def paths(trees: list[Tree], leaves: np.ndarray) -> tuple[Any, np.ndarray]:
    """An indicator of the nodes that each row passes, and the column at which each tree starts."""
    parts = []
    for tree, reached in zip(trees, leaves.T, strict=True):
        rows, nodes = map(np.concatenate, zip(*_climb(tree, reached), strict=True))
        parts.append(sparse.csr_matrix((np.ones_like(rows), (rows, nodes)), (len(leaves), len(tree.nodes))))
    return sparse.hstack(parts, "csr"), np.cumsum([0, *(len(tree.nodes) for tree in trees)])


def _structure(member: Member, p: int, widths: np.ndarray) -> Any:
    tree, facts, size = member.tree, member.facts, len(member.facts)
    lefts, questions = tree.nodes["left"], tree.nodes["question"]
    leaf = lefts == np.arange(size)
    nodes = np.zeros(size, _tree.NODE_DTYPE)
    nodes["left_child"] = np.where(leaf, _tree.TREE_LEAF, lefts)
    nodes["right_child"] = np.where(leaf, _tree.TREE_LEAF, lefts + 1)
    nodes["feature"] = np.where(leaf, _tree.TREE_UNDEFINED, questions >> 1)
    nodes["threshold"] = np.where(leaf, _tree.TREE_UNDEFINED, tree.nodes["threshold"])
    nodes["missing_go_to_left"] = ~leaf & (questions % 2 == 0)
    nodes["impurity"] = facts["loss"] / facts["weight"] / member.unit
    nodes["n_node_samples"], nodes["weighted_n_node_samples"] = facts["rows"], facts["weight"]
    outputs = np.arange(len(widths)).repeat(widths)[tree.slots]
    values = np.zeros((size, len(widths), widths.max()))
    columns = tree.slots - (widths.cumsum() - widths)[outputs]
    values[np.arange(size).repeat(np.diff(tree.starts)), outputs, columns] = tree.values
    structure, depth = _tree.Tree(p, widths, len(widths)), len(_climb(tree, np.flatnonzero(leaf))) - 1
    structure.__setstate__({"max_depth": depth, "node_count": size, "nodes": nodes, "values": values})
    return structure


class Estimators(Sequence[Any]):
    """The trees as fitted scikit-learn estimators, each made when it is asked for. They are copies."""

    def __init__(
        self, template: Any, members: list[Member], p: int, widths: Sequence[int], tried: int
    ) -> None:
        self._template, self._members, self._p, self._tried = template, members, p, tried
        self._widths = np.array(widths, np.intp)

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return [self[number] for number in range(len(self))[key]]
        widths, estimator = self._widths, clone(self._template)
        estimator.tree_ = _structure(self._members[key], self._p, widths)
        estimator.n_features_in_, estimator.n_outputs_ = self._p, len(widths)
        estimator.max_features_ = self._tried
        if is_classifier(
            estimator
        ):  # As in scikit-learn's forests, a tree knows the classes by their numbers.
            classes = [np.arange(float(width)) for width in widths]
            estimator.classes_ = classes if len(widths) > 1 else classes[0]
            estimator.n_classes_ = widths if len(widths) > 1 else widths[0]
        return estimator
