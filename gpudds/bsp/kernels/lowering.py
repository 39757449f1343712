"""Lower Python statements to `if`, `loop` and `break`, and inline helper functions.

`return` and `continue` set a flag that guards the statements after them, so that later passes see from the
flag alone whether the threads still move together.
"""

import ast
import inspect
from collections.abc import Sequence
from types import FunctionType

from gpudds.bsp.kernels.expressions import Expressions
from gpudds.bsp.kernels.scopes import THREAD, Capture, Scope
from gpudds.bsp.kernels.tree import FALSE, TRUE, Block, Const, Expr, Function, Var, op, walk


def _always_returns(nodes: Sequence[ast.stmt]) -> bool:
    match nodes[-1] if nodes else None:
        case ast.If(_, body, orelse):
            return _always_returns(body) and _always_returns(orelse)
        case ast.While(ast.Constant(True)) as loop:
            return not any(isinstance(node, ast.Break) for node in ast.walk(loop))
        case last:
            return isinstance(last, ast.Return)


def _shared_names(scope: Scope) -> set[str]:
    """The names that a get or put may refer to. Each thread needs its own copy of such a parameter."""
    names = set()
    for node in ast.walk(scope.definition):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("get", "put"):
            for local in (*node.args[1:2], *(word.value for word in node.keywords if word.arg == "local")):
                names.add(str(getattr(local, "id", None) or getattr(local, "value", "")))
    return names


class _Lowering(Expressions):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self.calling = [scope.function]

    def function_body(self) -> list[Expr]:
        scope = self.scope
        definition = scope.definition
        body = self.nested(definition.body)
        if scope.results and not _always_returns(definition.body):
            raise scope.error(definition, f"{definition.name} returns a value on some paths only")
        for name in (scope.returned, *scope.results):
            self.emit(definition, "assign", name, FALSE)
        self.block += body
        return [Var(name) for name in scope.results]

    def inline(self, node: ast.Call, helper: FunctionType) -> list[Expr]:
        caller = self.scope
        if helper in self.calling:
            raise caller.error(node, f"{helper.__name__} calls itself, and a kernel cannot recurse")
        scope = Scope(helper, f"@{next(self.numbers)}", caller.captures)
        copied = scope.assigned | _shared_names(scope)
        for name, given in self.bound(node, inspect.signature(helper, follow_wrapped=False)).items():
            if not isinstance(given, ast.expr):
                self.emit(node, "assign", name + scope.suffix, self.constant(node, given))
            elif (alias := caller.alias(given)) and name not in copied:
                scope.aliases[name] = alias
            else:
                self.emit(node, "assign", name + scope.suffix, self.value(given))
        self.scope = scope
        self.calling.append(helper)
        results = self.function_body()
        self.calling.pop()
        self.scope = caller
        return results

    def nested(self, nodes: Sequence[ast.stmt]) -> Block:
        scope = self.scope
        with self.apart() as block:
            for position, node in enumerate(nodes):
                start = len(block)
                self.statement(node)
                if isinstance(node, ast.Return | ast.Break | ast.Continue):
                    break
                targets = {statement.target for statement in walk(block[start:])}
                if scope.skips and isinstance(node, ast.For | ast.While) and scope.returned in targets:
                    self.leave_if(node, Var(scope.returned))
                flag = scope.skips[-1] if scope.skips else scope.returned
                if flag in targets and (rest := nodes[position + 1 :]):
                    with self.apart() as guarded:
                        # Setting it again keeps a later, thread-dependent jump apart from this one.
                        self.emit(node, "assign", flag, FALSE)
                        guarded += self.nested(rest)
                    self.emit(node, "if", "", op("not", Var(flag)), body=tuple(guarded))
                    break
        return tuple(block)

    def leave_if(self, node: ast.AST, condition: Expr) -> None:
        with self.apart() as leave:
            self.emit(node, "break")
        self.emit(node, "if", "", condition, body=tuple(leave))

    def statement(self, node: ast.stmt) -> None:
        scope = self.scope
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                self.values(value)
            case ast.Assign(targets, value):
                self.assignment(node, targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assignment(node, [target], value)
            case ast.AugAssign(ast.Subscript() as target, operator, value):
                array, nodes = self.element(target)
                indices = [self.held(node, index) for index in self.operands(nodes)]
                old = self.emit(node, "load", self.fresh(), *indices, subject=array)
                new = self.operation(node, self.symbol(node, operator), old, self.value(value))
                self.emit(node, "store", "", new, *indices, subject=array)
            case ast.AugAssign(target, operator, value):
                operands = self.operands([target, value])
                self.assign(target, self.operation(node, self.symbol(node, operator), *operands))
            case ast.If(test, body, orelse):
                self.emit(
                    node, "if", "", self.value(test), body=self.nested(body), orelse=self.nested(orelse)
                )
            case ast.While(orelse=[]) | ast.For(orelse=[]):
                self.loop(node)
            case ast.While() | ast.For():
                raise scope.error(node, "a loop in a kernel cannot have an else")
            case ast.Break():
                self.emit(node, "break")
            case ast.Continue():
                self.emit(node, "assign", scope.skips[-1], TRUE)
            case ast.Return():
                self.return_(node)
            case ast.Assert(test, None | ast.Constant(str()) as message):
                text = message.value if isinstance(message, ast.Constant) else ast.unparse(test)
                self.emit(node, "check", "", self.value(test), subject=f"assertion failed: {text!s}")
            case _:
                raise scope.error(node, f"a kernel cannot have this statement ({type(node).__name__})")

    def assignment(self, node: ast.stmt, targets: Sequence[ast.expr], source: ast.expr) -> None:
        values = self.values(source)
        if len(values) > 1 or len(targets) > 1 or not isinstance(targets[0], ast.Name):
            values = [self.held(node, value) for value in values]
        for target in targets:
            items = target.elts if isinstance(target, ast.Tuple) else [target]
            if len(items) != len(values):
                raise self.scope.error(node, f"{len(values)} values are assigned to {len(items)} variable(s)")
            for item, value in zip(items, values, strict=True):
                self.assign(item, value)

    def assign(self, target: ast.expr, value: Expr) -> None:
        if isinstance(target, ast.Subscript):
            array, indices = self.element(target)
            self.emit(target, "store", "", value, *self.operands(indices), subject=array)
        elif isinstance(target, ast.Name) and self.scope.alias(target) is None:
            self.emit(target, "assign", target.id + self.scope.suffix, value)
        else:
            raise self.scope.error(target, f"a kernel cannot assign to `{ast.unparse(target)}`")

    def return_(self, node: ast.Return) -> None:
        scope = self.scope
        nothing = node.value is None or (isinstance(node.value, ast.Constant) and node.value.value is None)
        values = [] if node.value is None or nothing else self.values(node.value)
        if scope.counts and scope.counts != {len(values)}:
            raise scope.error(node, "every return of a function must give the same number of values")
        if not scope.counts:
            scope.counts.add(len(values))
            scope.results = [self.fresh() for _ in values]
            scope.returns_tuple = len(values) > 1 or isinstance(node.value, ast.Tuple)
        for name, value in zip(scope.results, values, strict=True):
            self.emit(node, "assign", name, value)
        self.emit(node, "assign", scope.returned, TRUE)
        if scope.skips:
            self.emit(node, "break")

    def loop(self, node: ast.For | ast.While) -> None:
        scope = self.scope
        if isinstance(node, ast.For):
            counter, stop, step = self.range(node)
        with self.apart() as body:
            if isinstance(node, ast.For):
                self.leave_if(node, self.finished(counter, stop, step))
                self.assign(node.target, counter)
                self.emit(node, "assign", counter.name, op("+", counter, step))
            elif (test := self.value(node.test)) != TRUE:
                self.leave_if(node, op("not", test))
            scope.skips.append(self.fresh())
            turn = self.nested(node.body)
            if (skip := scope.skips.pop()) in {statement.target for statement in walk(turn)}:
                self.emit(node, "assign", skip, FALSE)
            body += turn
        self.emit(node, "loop", body=tuple(body))

    def range(self, node: ast.For) -> tuple[Var, Expr, Expr]:
        call = node.iter
        if not (isinstance(call, ast.Call) and self.scope.outer(call.func) is range):
            raise self.scope.error(node, "a kernel's for loop must run over a range")
        if call.keywords or not 1 <= len(call.args) <= 3:
            raise self.scope.error(node, "range takes one to three integers")
        given: list[Expr] = [
            value if isinstance(value, Const) and type(value.value) is int else op("index", value)
            for value in self.operands(call.args)
        ]
        start, stop, step = [Const(0), *given, Const(1)] if len(given) == 1 else [*given, Const(1)][:3]
        stop, step = self.held(node, stop), self.held(node, step)
        if not isinstance(step, Const) or not step.value:
            self.emit(node, "check", "", step, subject="the step of a range is zero")
        return self.emit(node, "assign", self.fresh(), start), stop, step

    @staticmethod
    def finished(counter: Expr, stop: Expr, step: Expr) -> Expr:
        rising, falling = op(">=", counter, stop), op("<=", counter, stop)
        if isinstance(step, Const):
            return rising if step.value > 0 else falling
        return op("select", op(">", step, Const(0)), rising, falling)


def lower(function: FunctionType) -> tuple[Function, list[Capture]]:
    """The kernel's tree, and the outer values that are compiled into it."""
    scope = Scope(function, "", [])
    definition = scope.definition
    if not function.__code__.co_argcount:
        raise scope.error(definition, "a kernel's first parameter must be its thread, as in f(t, x)")
    thread, *parameters = inspect.signature(function, follow_wrapped=False).parameters
    copied = scope.assigned | _shared_names(scope)
    lowering = _Lowering(scope)
    scope.aliases[thread] = THREAD
    for name in parameters:
        if name in copied:
            lowering.emit(definition, "assign", name, Var(f"{name}@"))
        else:
            scope.aliases[name] = f"{name}@"
    results = lowering.function_body()
    lowering.emit(definition.body[-1], "end", "", *results)
    names = tuple(f"{name}@" for name in parameters)
    return Function(function.__name__, names, tuple(lowering.block), scope.returns_tuple), scope.captures
