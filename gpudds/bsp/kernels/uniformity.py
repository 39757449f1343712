"""Find what is the same for all threads, and so can steer the kernel from the host."""

from collections import defaultdict
from collections.abc import Iterator

from gpudds.bsp.kernels.errors import CompileError
from gpudds.bsp.kernels.tree import CUTS, RANK, Block, Statement, names_in, walk


def _exits(block: Block) -> Iterator[Statement]:
    """The ifs of a loop's body that hold one of its own breaks."""
    for statement in block:
        if statement.kind == "if" and _breaks(statement):
            yield statement
            yield from _exits(statement.body + statement.orelse)


def _breaks(statement: Statement) -> bool:
    inner = statement.body + statement.orelse
    return statement.kind == "break" or (statement.kind == "if" and any(map(_breaks, inner)))


def _controls(block: Block, outer: Block = ()) -> Iterator[tuple[Statement, Block]]:
    """Each statement, with the ifs and loops that decide whether, and how often, it runs."""
    for statement in block:
        yield statement, outer
        inner = (*outer, statement, *(_exits(statement.body) if statement.kind == "loop" else ()))
        yield from _controls(statement.body + statement.orelse, inner)


def _varying(controls: dict[Statement, Block]) -> set[str]:
    varying = {RANK.name}
    varying |= {s.subject for s in controls if s.kind == "put"}
    varying |= {s.target for s in controls if s.kind in ("scan", "fork")}
    inputs = [
        (statement.target, names_in(*(arg for s in (statement, *deciders) for arg in s.args)))
        for statement, deciders in controls.items()
        if statement.target and statement.kind != "reduce"
    ]
    while more := {target for target, names in inputs if names & varying} - varying:
        varying |= more
    return varying


def _check(controls: dict[Statement, Block], varying: set[str]) -> None:
    for statement, deciders in controls.items():
        if statement.kind == "end" and names_in(*statement.args) & varying:
            returns = [s for s in controls if s.target in names_in(*statement.args) & varying]
            raise CompileError(
                "a kernel can return only what is the same for all threads, such as a reduction or t.size; "
                "write other results to an array",
                returns[-1].place,
            )
        for decider in deciders if statement.kind in CUTS else ():
            if names_in(*decider.args) & varying:
                raise CompileError(
                    f"every thread must reach this {statement.kind}, but that depends on the thread, "
                    f"through line {decider.place.line}: {decider.place.text}",
                    statement.place,
                )


def host_part(body: Block) -> tuple[set[str], set[Statement]]:
    """The locals that the host computes, once for all threads, and the ifs and loops that it runs."""
    controls = dict(_controls(body))
    varying = _varying(controls)
    _check(controls, varying)
    assignments = defaultdict(list)
    for statement in walk(body):
        if statement.target:
            assignments[statement.target].append(statement)

    # The host must have whatever decides which barrier is next, and the results.
    needed: set[Statement] = set()
    queue = [statement for statement in controls if statement.kind in (*CUTS, "end")]
    while queue:
        if (statement := queue.pop()) not in needed:
            needed.add(statement)
            queue += controls[statement]
            if statement.kind not in CUTS:
                queue += [s for name in names_in(*statement.args) for s in assignments.get(name, ())]

    # It also takes the uniform arithmetic on its way, which threads would otherwise each have to save.
    host = {
        name
        for name, statements in assignments.items()
        if name not in varying
        and all(s in needed or (s.kind == "assign" and needed.issuperset(controls[s])) for s in statements)
    }
    while lost := {
        name
        for name in host
        for s in assignments[name]
        if s.kind != "reduce" and (names_in(*s.args) & assignments.keys()) - host
    }:
        host -= lost
    return host, {statement for statement in needed if statement.kind in ("if", "loop")}
