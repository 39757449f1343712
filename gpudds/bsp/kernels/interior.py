"""Simplify a superstep for the threads that are far from both ends.

There `t.rank > 0` is true, `(t.rank + 1) % t.size` is `t.rank + 1`, and `x[t.rank - 1]` needs no check. What
is left of a stencil is a loop with no branches, which LLVM can vectorise.
"""

import operator
from collections.abc import Iterator
from dataclasses import replace

from gpudds.bsp.kernels.tree import RANK, SIZE, Block, Const, Expr, Op, Statement, Var, op, rewritten

MARGIN = 256
"""An interior rank is at least this far above 0, and below each of `bounds`."""

_ONE = ""
_TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
_TESTS["!="] = operator.ne


def _linear(expression: Expr) -> dict[str, int] | None:
    """The factors of the rank, of sizes, and of `_ONE`, if the expression is a small sum of those."""
    match expression:
        case Const(value) if type(value) is int and abs(value) < MARGIN:
            return {_ONE: value}
        case Var(name) if "." in name and not name.endswith("ndim"):
            return {name: 1}
        case Op("+" | "-" as sign, (a, b)) if (left := _linear(a)) and (right := _linear(b)):
            factor = 1 if sign == "+" else -1
            return {name: left.get(name, 0) + factor * right.get(name, 0) for name in left | right}
    return None


class Interior:
    def __init__(self) -> None:
        self.bounds = {SIZE.name}

    def _sign(self, expression: Expr) -> int:
        """1 or -1 if every interior thread's value has that sign, else 0."""
        form = _linear(expression)
        if form is None or abs(form.pop(_ONE, 0)) >= MARGIN or not (slope := form.pop(RANK.name, 0)):
            return 0
        # As a sum of multiples of the rank and of each (bound - rank), all of which exceed the constant.
        factors = [*form.values(), slope + sum(form.values())]
        sign = (min(factors) >= 0) - (max(factors) <= 0)
        if sign:
            self.bounds.update(name for name, factor in form.items() if factor)
        return sign

    def within(self, index: Expr, bound: Expr) -> bool:
        """Whether 0 <= index < bound, once `bound` is among `bounds`."""
        earlier = set(self.bounds)
        inside = self._sign(index) == 1 and self._sign(op("-", bound, index)) == 1
        if not inside:
            self.bounds = earlier
        return inside

    def expression(self, expression: Expr) -> Expr:
        if not isinstance(expression, Op):
            return expression
        name, args = expression.name, tuple(map(self.expression, expression.args))
        if name in (*_TESTS, "min", "max") and (sign := self._sign(op("-", *args))):
            return Const(_TESTS[name](sign, 0)) if name in _TESTS else args[(sign > 0) == (name == "min")]
        if name == "%":
            for candidate in (args[0], op("-", *args)):
                if self.within(candidate, args[1]):
                    return candidate
        if name == "not" and isinstance(args[0], Const):
            return Const(not args[0].value)
        # Any other branch could have a narrower type than the whole.
        if name == "select" and isinstance(args[0], Const) and _linear(args[1]) and _linear(args[2]):
            return args[1 if args[0].value else 2]
        return Op(name, args)

    def _statement(self, statement: Statement) -> Iterator[Statement]:
        args = tuple(map(self.expression, statement.args))
        if statement.kind == "if" and isinstance(args[0], Const):
            for inner in statement.body if args[0].value else statement.orelse:
                yield from self._statement(inner)
        else:
            yield replace(statement, args=args, origin=statement.origin or statement)

    def block(self, block: Block) -> Block:
        return rewritten(block, self._statement)
