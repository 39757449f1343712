"""Describe a program's supersteps."""

from collections.abc import Iterable

from gpudds.bsp.kernels.splitting import Program
from gpudds.bsp.kernels.tree import CUTS, Statement, shown, walk


def _reach(program: Program, start: int) -> tuple[list[Statement], list[int]]:
    """What threads may run from node `start` on, and the nodes at which that can stop."""
    seen, queue = set(), [start]
    while queue:
        if (at := queue.pop()) not in seen:
            seen.add(at)
            if program.nodes[at].kind not in CUTS:
                queue += program.successors(at)
    nodes = {at: program.nodes[at] for at in sorted(seen)}
    statements = [statement for node in nodes.values() for statement in walk(node.body)]
    return statements, [at for at, node in nodes.items() if node.kind in (*CUTS, "end")]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(map(shown, set(names))))


def explanation(program: Program) -> str:
    nodes = program.nodes
    cuts = [at for at, node in enumerate(nodes) if node.kind in CUTS]
    count = len(cuts) + 1
    lines = [f"{program.function.name}: {count} superstep{'s' * (count > 1)}"]
    for number, cut in enumerate([-1, *cuts]):
        origin = "the start" if cut < 0 else f"the {nodes[cut].kind} on line {nodes[cut].place.line}"
        lines.append(f"superstep {number}, from {origin}")
        statements, stops = _reach(program, cut + 1)
        for kind, label in (("load", "reads"), ("store", "writes"), ("get", "gets"), ("put", "puts")):
            if names := _listed(statement.subject for statement in statements if statement.kind == kind):
                lines.append(f"  {label} {names}")
        held = program.kept(cut) if cut >= 0 else frozenset()
        assigned = {statement.target for statement in statements} | {nodes[cut].target}
        for stop in stops:
            node = nodes[stop]
            if node.kind == "end":
                lines.append("  to the end: saves nothing")
                continue
            kept = program.kept(stop)
            parts = {"saves": kept & assigned, "keeps": kept - assigned, "frees": held - kept}
            told = [
                f"{label} {_listed(names) or 'nothing'}"
                for label, names in parts.items()
                if names or label == "saves"
            ]
            way = f"the {node.kind} on line {node.place.line}, then superstep {cuts.index(stop) + 1}"
            lines.append(f"  to {way}: {'; '.join(told)}")
    return "\n".join(lines)
