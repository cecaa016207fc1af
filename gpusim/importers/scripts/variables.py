"""Which of a script's variables may hold the same object, and which of its functions a call may reach.

Order is ignored, and an attribute is known by its name alone. So an answer may hold too much, but seldom too little.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import pairwise
from pathlib import PurePath

from gpusim.importers.scripts.source import COMPREHENSIONS, FUNCTIONS, Code, Node, passed_as

# These give back what they were called on or with, or a view of it.
_VIEWS = {
    *("T", "flat", "real", "imag", "view", "reshape", "ravel", "squeeze", "transpose", "swapaxes", "diagonal"),
    *("asarray", "ascontiguousarray", "frombuffer", "from_numpy", "numpy", "split", "array_split", "memoryview"),
    *("In", "Out", "InOut", "partial", "jit", "zip", "enumerate", "reversed", "list", "tuple", "dict"),
    *("values", "items"),
}  # fmt: skip
_SPECIAL = (
    "__iter__",
    "__next__",
    "__bool__",
    "__enter__",
    "__exit__",
    "__getitem__",
    "__setitem__",
    "__iadd__",
)
_ROUNDS = 3  # of finding callees, each of which may show what a further variable holds


class Variables:
    """A variable is a pair of its scope and its name. The scope is None for a global, and "." for an attribute.

    Functions, classes, calls and numbers stand for themselves, and ("result", function) for what that returns.
    `roots` are the statements that are studied. What a name is used for after them does not count.
    """

    def __init__(self, code: Code, stacks: Collection[tuple[Node, ...]], roots: Sequence[ast.stmt]) -> None:
        self._roots = roots
        self.code, self.variable, self._locals = code, cache(self._variable), cache(_locals)
        nodes = [node for file in range(len(code.sources)) for node in ast.walk(code.tree(file))]
        files = {PurePath(source.path).stem for source in code.sources}
        self._own_modules: set[str] = set()
        self._libraries: set[Hashable] = set()
        for alias in (one for one in nodes if isinstance(one, ast.alias)):
            name = (alias.asname or alias.name).partition(".")[0]
            path = f"{getattr(code.parent(alias), 'module', '')}.{alias.name}".split(".")
            self._own_modules.update([name] * (path[-1] in files))
            self._libraries.update([name] * files.isdisjoint(path))
        self._from: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._into: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._unpacked_with: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._callees: dict[ast.AST, set[ast.AST]] = defaultdict(set)
        self._seen_callees: dict[ast.AST, set[ast.AST]] = defaultdict(set)
        for caller, inner in (pair for frames in stacks for pair in pairwise(frames)):
            self._seen_callees[caller].add(code.scope_of(inner))
        methods = [one for one in nodes if isinstance(one, ast.FunctionDef) and self._is_method(one)]
        # Python calls these unasked. Only the classes that the files on the way to CUDA have or name are in play.
        near_files = {code.place_of(node).file for frames in stacks for node in frames}
        near = [one for file in near_files for one in ast.walk(code.tree(file))]
        named = {called_name(one) or getattr(one, "name", "") for one in near}
        self._special = [
            one for one in methods if one.name in _SPECIAL and getattr(code.parent(one), "name", "") in named
        ]
        self._properties: dict[str, set[ast.AST]] = defaultdict(set)
        for method in methods:
            if any(re.search(r"property|\.setter", ast.unparse(one)) for one in method.decorator_list):
                self._properties[method.name].add(method)
        # `getattr` may give any method whose name those files have as a string.
        texts = {one.value for one in near if isinstance(one, ast.Constant)}
        self._spelt_methods = {one.name for one in methods if one.name in texts}
        self._functions_of = cache(self._functions_held_by)
        for _ in range(_ROUNDS):
            for node in nodes:
                self._bind(node)
            self._functions_of.cache_clear()
            for call in (one for one in nodes if isinstance(one, ast.Call)):
                self._callees[call] = self._functions_in(call.func)

    def callees(self, node: ast.AST) -> set[ast.AST]:
        """The script's own functions that evaluating a node may run."""
        found = self._properties if isinstance(node, ast.Attribute) else {}
        named = found.get(getattr(node, "attr", ""), set()) | self._callees.get(node, set())
        return {
            one for one in named | self._seen_callees.get(node, set()) if not isinstance(one, ast.ClassDef)
        }

    def is_called_by_name(self, function: ast.AST, call: ast.AST) -> bool:
        return function in self._callees.get(call, ())

    def is_library(self, node: ast.AST) -> bool:
        """Whether an expression is a part of a module that is not the script's own, as `np.linalg` is."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return (
            isinstance(node, ast.Name)
            and self.variable(node) == (None, node.id)
            and node.id in self._libraries
        )

    def reached(self, roots: Iterable[ast.AST]) -> list[ast.AST]:
        """The roots, and every function that may run meanwhile."""
        found: dict[ast.AST, None] = {}
        pending: list[ast.AST] = [*roots, *self._special]
        while pending:
            if (root := pending.pop()) not in found:
                found[root] = None
                for node in ast.walk(root):
                    pending += self.callees(node)
                    for given in getattr(node, "args", ()) if isinstance(node, ast.Call) else ():
                        pending += (one for one in self._functions_in(given) if isinstance(one, FUNCTIONS))
        return list(found)

    def origins(self, node: ast.AST) -> set[Hashable]:
        """All that an expression's object may have come from."""
        return _closure(self.holders(node), self._from)

    def aliases(self, node: ast.AST) -> set[Hashable]:
        """The variables through which a change to an expression's object may show."""
        origins = {one for one in self.origins(node) if isinstance(one, tuple)}
        others = {other for one in origins for other in self._unpacked_with.get(one, ())} - origins
        return _closure(origins, self._into, others)

    def passings(self, call: ast.AST) -> Iterator[tuple[Hashable, ast.expr]]:
        """Each parameter of a call's callees, with what may be given for it."""
        if not isinstance(call, ast.Call):
            return
        every = [*call.args, *(one.value for one in call.keywords)]
        unpacked: list[ast.expr] = [one for one in call.args if isinstance(one, ast.Starred)]
        unpacked += [one.value for one in call.keywords if one.arg is None]
        for function in (one for one in self.callees(call) if isinstance(one, FUNCTIONS)):
            for parameter in _parameters(function):
                given = passed_as(parameter.arg, function, call)
                is_rest = parameter in (function.args.vararg, function.args.kwarg)
                for one in every if is_rest else [given] if given else unpacked:
                    yield from [((function, parameter.arg), one)] * (parameter.arg != "self")

    def set_through(self, target: ast.AST) -> list[Hashable]:
        """The parameters that an assignment to a property fills."""
        setters = (one for one in self.callees(target) if isinstance(one, FUNCTIONS))
        return [(setter, one.arg) for setter in setters for one in _parameters(setter)[1:]]

    def holders(self, node: ast.AST | None) -> Iterator[Hashable]:
        """The variables whose objects an expression may be, hold or be a view of."""
        parts: Iterable[ast.AST | None] = ()
        match node:
            case ast.Attribute(value=whole, attr=name) if name in _VIEWS:
                yield self.variable(node)
                parts = [whole]
            case ast.Name() | ast.Attribute():
                yield self.variable(node)
                yield from (("result", one) for one in self.callees(node))
            case ast.Lambda() | ast.Constant(value=int() | float()):
                yield node
            case ast.Subscript(value=whole) | ast.Starred(value=whole) | ast.NamedExpr(value=whole):
                parts = [whole]
            case (
                ast.Tuple(elts=parts)
                | ast.List(elts=parts)
                | ast.Dict(values=parts)
                | ast.BoolOp(values=parts)
            ):
                pass
            case ast.ListComp(elt=part) | ast.GeneratorExp(elt=part) | ast.DictComp(value=part):
                parts = [part]
            case ast.IfExp(body=one, orelse=other):
                parts = [one, other]
            case ast.Call(func=function, args=given) if called_name(node) in _VIEWS:
                owner = getattr(function, "value", None)
                is_method = owner is not None and not self.is_library(owner)
                parts = [owner] if is_method else [*given, *(one.value for one in node.keywords)]
            case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=str(name)), *_]):
                yield ".", name
            case ast.Call(func=ast.Name(id="getattr")):
                yield from ((".", name) for name in self._spelt_methods)
            case ast.Call():
                yield node
                yield from (("result", one) for one in self._callees.get(node, ()))
        for inner in parts:
            yield from self.holders(inner)

    def _variable(self, node: ast.AST) -> Hashable:
        """That which a name or an attribute stands for, or of which an item or a slice is a part."""
        while isinstance(node, ast.Subscript | ast.Starred):
            node = node.value
        if isinstance(node, ast.Attribute):
            return None if getattr(node.value, "id", "") in self._own_modules else ".", node.attr
        if isinstance(node, ast.MatchAs) and node.name:
            return self._named(node.name, node)
        return self._named(node.id, node) if isinstance(node, ast.Name) else node

    def _named(self, name: str, node: ast.AST) -> Hashable:
        is_innermost = True
        while not isinstance(node := self.code.parent(node), ast.Module):
            if isinstance(node, (*FUNCTIONS, ast.ClassDef, *COMPREHENSIONS)):
                is_class = isinstance(node, ast.ClassDef)
                if name in self._locals(node) and (is_innermost or not is_class):
                    return "." if is_class else node, name
                is_innermost = False
        return None, name

    def _is_method(self, function: ast.AST) -> bool:
        return isinstance(self.code.parent(function), ast.ClassDef)

    def _functions_in(self, node: ast.AST) -> set[ast.AST]:
        return {one for holder in self.holders(node) for one in self._functions_of(holder)}

    def _functions_held_by(self, holder: Hashable) -> set[ast.AST]:
        found: set[ast.AST] = {
            one for one in _closure([holder], self._from) if isinstance(one, (*FUNCTIONS, ast.ClassDef))
        }
        classes = (one for one in found if isinstance(one, ast.ClassDef))
        found |= {one for whole in classes for one in whole.body if getattr(one, "name", "") == "__init__"}
        return {one for one in found if not _is_kernel(one)}

    def _link(self, variable: Hashable, holders: Iterable[Hashable]) -> None:
        for holder in holders:
            self._from[variable].add(holder)
            self._into[holder].add(variable)

    def _assign(self, target: ast.AST | None, value: ast.AST | None) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            is_paired = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
            for one in () if is_paired else self.holders(target):
                self._unpacked_with[one].update(self.holders(target))
            for place, part in enumerate(target.elts):
                self._assign(part, getattr(value, "elts", [])[place] if is_paired else value)
        elif isinstance(target, ast.Subscript):
            # Only a dictionary's entry is surely no copy into an array.
            if isinstance(getattr(target.slice, "value", None), str):
                self._link(self.variable(target), self.holders(value))
        elif target and not self._is_set_afterwards(target):
            self._link(self.variable(target), self.holders(value))

    def _is_set_afterwards(self, target: ast.AST) -> bool:
        """Whether this sets a variable of the roots' own function or module, once they have run for the last time."""
        code, scope = self.code, self._single_run_scope
        if not (scope and isinstance(target, ast.Name) and code.scope_of(target) is scope):
            return False
        return self.variable(target) == (None if isinstance(scope, ast.Module) else scope, target.id) and all(
            (root.end_lineno or root.lineno) < target.lineno
            and set(code.loops_around(root)).isdisjoint(code.around(target))
            for root in self._roots
        )

    @cached_property
    def _single_run_scope(self) -> ast.AST | None:
        """The function or module that holds all the roots, if it runs once."""
        match list({self.code.scope_of(root) for root in self._roots}):
            case [scope] if self._runs_once(scope):
                return scope
        return None

    def _runs_once(self, scope: ast.AST) -> bool:
        """A module does, and so does a function that only its module calls, in one place, as it does `main`."""
        code = self.code
        if not isinstance(scope, ast.FunctionDef):
            return isinstance(scope, ast.Module)
        module = code.parent(scope)
        match [one for one in ast.walk(module) if getattr(one, "id", None) == scope.name]:
            case [ast.Name() as name] if scope in self._seen_callees.get(code.parent(name), ()):
                is_direct = getattr(code.parent(name), "func", None) is name and not scope.decorator_list
                is_at_top = isinstance(module, ast.Module) and code.scope_of(name) is module
                return is_direct and is_at_top and not code.loops_around(name)
        return False

    def _bind(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                for one in targets:
                    self._assign(one, value)
            case ast.AnnAssign() | ast.NamedExpr():
                self._assign(node.target, node.value)
            case ast.For() | ast.comprehension():
                self._assign(node.target, node.iter)
            case ast.withitem():
                self._assign(node.optional_vars, node.context_expr)
            case ast.Return() | ast.Yield() | ast.YieldFrom():
                self._link(("result", self.code.scope_of(node)), self.holders(node.value))
            case ast.alias(name=name, asname=str(other)):
                self._link((None, other), [(None, name)])
            case ast.Call():
                for parameter, given in self.passings(node):
                    self._link(parameter, self.holders(given))
                for keyword in node.keywords if not self.callees(node) else ():  # It may make a record.
                    self._link((".", keyword.arg), self.holders(keyword.value))
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                self._link(self._named(name, node), [node])
                if name == "__call__":
                    self._link(("result", self.code.parent(node)), [node])
        if isinstance(node, FUNCTIONS):
            positional = [*node.args.posonlyargs, *node.args.args]
            for parameter, default in (
                *zip(reversed(positional), reversed(node.args.defaults), strict=False),
                *zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True),
            ):
                self._link((node, parameter.arg), self.holders(default))


def called_name(node: ast.AST | None) -> str:
    """As "exit" for `sys.exit(1)`. Empty for anything but a call."""
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _is_kernel(function: ast.AST) -> bool:
    return any("cuda.jit" in ast.unparse(one) for one in getattr(function, "decorator_list", ()))


def _parameters(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[ast.arg]:
    return [one for one in ast.iter_child_nodes(function.args) if isinstance(one, ast.arg)]


def _locals(scope: ast.AST) -> set[str]:
    if isinstance(scope, COMPREHENSIONS):
        return {
            one.id for part in scope.generators for one in ast.walk(part.target) if isinstance(one, ast.Name)
        }
    bound: set[str] = set()
    outer: set[str] = set()
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        match node := pending.pop():
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.arg(arg=name):
                bound.add(name)
            case ast.Name(id=name, ctx=ast.Store()) | ast.MatchAs(name=str(name)):
                bound.add(name)
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                outer.update(names)
            case ast.comprehension():
                pending += [node.iter, *node.ifs]
            case _ if not isinstance(node, ast.Lambda):
                pending += ast.iter_child_nodes(node)
    return bound - outer


def _closure(
    starts: Iterable[Hashable], links: Mapping[Hashable, set[Hashable]], barred: Container[Hashable] = ()
) -> set[Hashable]:
    found: set[Hashable] = set()
    pending = list(starts)
    while pending:
        if (one := pending.pop()) not in found and one not in barred:
            found.add(one)
            pending += links.get(one, ())
    return found
