"""Building a graph from Python. It describes the same things as a graph file, and saves as one."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._errors import BadInput

Size: TypeAlias = int | str
"""A number, the name of a dimension, or arithmetic on those."""
Operand: TypeAlias = "Value | ArrayLike"
"""A value, a number, a list of numbers, an array, or the name of a dimension."""
Body: TypeAlias = Callable[..., Any]

_traced_graph: ContextVar[Graph | None] = ContextVar("traced_graph", default=None)


@dataclass(eq=False)
class _Node:
    op: str
    args: list[Any]
    attributes: dict[str, Any]
    results: list[Value] = field(default_factory=list)
    bodies: dict[str, _Scope] = field(default_factory=dict)
    captures: list[Value] = field(default_factory=list)


@dataclass(eq=False)
class _Scope:
    """The graph itself, or the body of a loop or a branch."""

    args: list[Value] = field(default_factory=list)
    nodes: list[_Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    # Values of the bodies around this one, by identity.
    captures: dict[int, Value] = field(default_factory=dict)


def _binary(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: apply(op, [self, other])


def _reflected(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: apply(op, [other, self])


class Value:
    """A tensor or a node of a `Graph`. Operators and the functions of `gradc.ops` make new ones."""

    __array_ufunc__ = None  # So that `array + value` comes here.

    def __init__(self, graph: Graph, scope: _Scope, stem: str, node: _Node | None = None) -> None:
        self.graph = graph
        self._scope = scope
        self._stem = stem
        self._node = node
        self._name: str | None = None

    def named(self, name: str) -> Value:
        """Gives the value the name by which errors, diffs and steps know it. One that has a name gains a second."""
        if name == self._name:
            return self
        value = self if self._name is None else apply("identity", [self])
        self.graph._claim(name, value)
        return value

    def results(self, count: int) -> tuple[Value, ...]:
        """The first `count` results of an op that has several: `values, places = ops.top_k(x, k=2).results(2)`."""
        if self._node is None or self._node.results[0] is not self or count < 1:
            raise BadInput("results() takes a count of 1 or more, and the value that an op returned")
        results = self._node.results
        results += [Value(self.graph, self._scope, self._stem, self._node) for _ in range(count - len(results))]
        return tuple(results[:count])

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _binary("floor_div"), _reflected("floor_div")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("and"), _reflected("and")
    __or__, __ror__ = _binary("or"), _reflected("or")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return apply("neg", [self])

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return apply("abs", [self])

    def __invert__(self) -> Value:
        return apply("not", [self])

    @property
    def T(self) -> Value:
        """The last two axes, swapped."""
        return apply("transpose", [self])

    def __getitem__(self, key: Any) -> Value:
        """NumPy's indexing by integers, slices, None and `...`, or by one value or list of indices."""
        keys = list(key) if isinstance(key, tuple) else [key]
        gaps = [place for place, index in enumerate(keys) if index is Ellipsis]
        picks = [index for index in keys if not (index is None or index is Ellipsis or isinstance(index, slice))]
        # NumPy would broadcast these together, and perhaps move the axes that they give.
        if len(gaps) > 1 or (len(picks) > 1 and not all(isinstance(index, (int, np.integer)) for index in picks)):
            raise BadInput("an index takes one `...`, and a tensor of indices only beside slices: use ops.take")
        gap = gaps[0] if gaps else len(keys)
        # The rank is not known yet, so axes count from the nearer end. Those furthest from it change first.
        value = self
        for place in reversed(range(gap)):
            value = value._indexed(keys[place], sum(index is not None for index in keys[:place]))
        for place in range(gap + 1, len(keys)):
            value = value._indexed(keys[place], -1 - sum(index is not None for index in keys[place + 1 :]))
        return value

    def _indexed(self, index: Any, axis: int) -> Value:
        along = [("axis", axis, None)]
        if index is None:
            return apply("unsqueeze", [self], along)
        if isinstance(index, slice):
            bounds = [(key, getattr(index, key), None) for key in ("start", "stop", "step")]
            return self if all(bound[1] is None for bound in bounds) else apply("slice", [self], along + bounds)
        if not isinstance(index, Value) and np.asarray(index).dtype.kind not in "iu":
            raise BadInput(f"an index holds integers, and not {np.asarray(index).dtype}: for a mask, use ops.where")
        return apply("take", [self, index], along)

    def __iter__(self) -> NoReturn:
        raise TypeError("a value cannot be unpacked: for an op's further results, write a, b = op(...).results(2)")

    def __bool__(self) -> NoReturn:
        raise TypeError("a value is not known until the graph runs: use ops.where, ops.if_, & or |")

    def __repr__(self) -> str:
        return f"<gradc.Value {self._name!r}>" if self._name else f"<gradc.Value of {self._stem}>"


class Graph:
    """A graph under construction. `gradc.load` runs it, and `save` writes it as a graph file.

    `dims` gives default sizes to named dimensions.
    """

    def __init__(self, dims: Mapping[str, Size] | None = None) -> None:
        self.dims = dict(dims or {})
        self._scopes = [_Scope()]
        self._named: dict[str, Value] = {}
        self._tensors: dict[str, list[tuple[Value, dict[str, Any]]]] = {
            role: [] for role in ("inputs", "params", "state", "constants")
        }
        self._arrays: dict[Value, np.ndarray] = {}
        self._next: dict[Value, Value] = {}
        self._loss: Value | None = None

    def input(self, name: str, shape: Sequence[Size] | None = None, dtype: Any = None, **source: Any) -> Value:
        """A tensor that may change on each call. The keywords are a tensor's keys in a graph file, such as `data`."""
        return self._declare("inputs", name, shape, dtype, source)

    def param(self, name: str, shape: Sequence[Size] | None = None, dtype: Any = None, **source: Any) -> Value:
        """A weight, from a source such as `data=array`, `normal=[0, 1]` or `file=path`."""
        return self._declare("params", name, shape, dtype, source)

    def state(self, name: str, shape: Sequence[Size] | None = None, dtype: Any = None, **source: Any) -> Value:
        """A tensor that each call updates. `next` says with what."""
        return self._declare("state", name, shape, dtype, source)

    def constant(self, name: str, shape: Sequence[Size] | None = None, dtype: Any = None, **source: Any) -> Value:
        """A tensor that never changes."""
        return self._declare("constants", name, shape, dtype, source)

    def next(self, state: Value, value: Value) -> None:
        """After each call, `state` takes this value."""
        if not any(state is declared for declared, _ in self._tensors["state"]):
            raise BadInput(f"{state!r} is not a state of this graph")
        self._next[state] = self._outermost(value)

    def output(self, value: Value, name: str | None = None) -> Value:
        """Adds a result to each call. A value that has no name yet needs one."""
        value = self._outermost(value) if name is None else self._outermost(value).named(name)
        if value._name is None:
            raise BadInput("an output needs a name, as in graph.output(value, 'y')")
        if not any(value is output for output in self._scopes[0].outputs):
            self._scopes[0].outputs.append(value)
        return value

    def loss(self, value: Value, name: str | None = None) -> Value:
        """Makes `value` what gradients and updates differentiate, and an output. By default its name is "loss"."""
        self._loss = self.output(value, name or self._outermost(value)._name or "loss")
        return self._loss

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a graph file. Large arrays go beside it, in NAME.weights.safetensors.

        It replaces an earlier save that nobody has edited, and any other file only with `overwrite`.
        """
        self.build().save(path, overwrite)

    def build(self) -> _native.Model:
        """Checks the graph as it now stands. Loading and saving do this."""
        writer = _Writer(self._named)
        document: dict[str, Any] = {"dims": self.dims}
        for role, tensors in self._tensors.items():
            document[role] = {writer.name(value): dict(keys) for value, keys in tensors}
        document["nodes"] = writer.nodes(self._scopes[0])
        document["blocks"] = writer.blocks
        document["outputs"] = [writer.name(value) for value in self._scopes[0].outputs]
        for state, value in self._next.items():
            document["state"][writer.name(state)]["next"] = writer.name(value)
        if self._loss is not None:
            document["loss"] = writer.name(self._loss)
        return _native.Model.build(document, {writer.name(value): array for value, array in self._arrays.items()})

    def _claim(self, name: str, value: Value) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a name is text, and not {type(name).__name__}")
        if name in self._named:
            raise BadInput(f"the graph already has a value named {name!r}")
        self._named[name] = value
        value._name = name

    def _declare(self, role: str, name: str | None, shape: Any, dtype: Any, source: dict[str, Any]) -> Value:
        value = Value(self, self._scopes[0], "constant")
        keys = {key: _frozen(given) for key, given in source.items()}
        if _is_array(shape):
            raise TypeError("the second argument is a shape: give values as data=array")
        array = None
        if _is_array(keys.get("data")):
            array, own_dtype = _native.copy_array(keys["data"])
            keys["data"] = 0  # The array itself goes beside the description.
            shape = array.shape if shape is None else shape
            # NumPy's float64 is seldom a choice, and would not combine with the f32 of other tensors.
            dtype = dtype or ("f32" if own_dtype == "f64" else own_dtype)
        if shape is not None:
            keys["shape"] = [shape] if isinstance(shape, (int, str)) else list(shape)
        if dtype is not None:
            keys["dtype"] = _dtype_name(dtype)
        if name is not None:
            self._claim(name, value)
        if array is not None:
            self._arrays[value] = array
        self._tensors[role].append((value, keys))
        return value

    def _outermost(self, value: Value) -> Value:
        if not isinstance(value, Value):
            raise TypeError(f"expected a gradc.Value, not {type(value).__name__}")
        if value._scope is not self._scopes[0]:
            raise BadInput(f"{value!r} belongs to another graph, or to the body of a loop or a branch")
        return value

    def _argument(self, operand: Any) -> Any:
        """A value, or else the operand as a graph file has it."""
        if isinstance(operand, Value):
            if operand._scope not in self._scopes:
                raise BadInput(f"{operand!r} belongs to another graph, or to a body that has ended")
            if operand._scope is not self._scopes[0]:
                for scope in self._scopes[self._scopes.index(operand._scope) + 1 :]:
                    scope.captures[id(operand)] = operand
            return operand
        if isinstance(operand, str):
            return {"dim": operand}
        if operand is None or isinstance(operand, (int, float, np.generic)):
            return operand
        if _holds_values(operand):
            raise TypeError("this argument is one tensor, and not a list of values: join them with ops.stack")
        if isinstance(operand, (list, tuple)):
            return np.array(operand).tolist()
        if _is_array(operand):
            return self._declare("constants", None, None, None, {"data": operand})
        raise TypeError(f"an op takes values, numbers and arrays, and not {type(operand).__name__}")

    def _trace(self, body: Body, count: int) -> _Scope:
        scope = _Scope()
        scope.args = [Value(self, scope, "arg") for _ in range(count)]
        self._scopes.append(scope)
        token = _traced_graph.set(self)
        try:
            returned = body(*scope.args)
            for output in returned if isinstance(returned, (tuple, list)) else [returned]:
                if output is None:
                    raise TypeError("a body returns a value, or a tuple of them")
                is_own = isinstance(output, Value) and output._scope is scope
                scope.outputs.append(output if is_own else apply("identity", [output]))
        finally:
            _traced_graph.reset(token)
            self._scopes.pop()
        return scope


def apply(
    op: str,
    operands: Sequence[Any],
    attributes: Sequence[tuple[str, Any, Any]] = (),
    *,
    bodies: Mapping[str, Body] | None = None,
    graph: Graph | None = None,
) -> Value:
    """Adds a node. Each attribute is its name, its value and its default. `gradc.ops` is made of calls of this."""
    operands = list(operands)
    while operands and operands[-1] is None:
        operands.pop()
    graph = next((item.graph for item in spread(operands) if isinstance(item, Value)), graph or _traced_graph.get())
    if graph is None:
        raise BadInput(f"{op} has no argument that is a value of a graph: give it one, or graph= if it takes that")
    node = _Node(op, [graph._argument(operand) for operand in operands], {})
    for name, value, default in attributes:
        if isinstance(value, Value):
            raise TypeError(f"the attribute {name} of {op} is fixed as the graph is built, so it cannot be a value")
        if value is not None and (type(value) is not type(default) or value != default):
            node.attributes[name] = _dtype_name(value) if name == "dtype" else _frozen(value)
    for key, body in (bodies or {}).items():
        node.bodies[key] = graph._trace(body, len(operands) - (op == "if"))  # A branch is not given its condition.
    node.captures = list({key: value for body in node.bodies.values() for key, value in body.captures.items()}.values())
    scope = graph._scopes[-1]
    node.results.append(Value(graph, scope, op, node))
    scope.nodes.append(node)
    return node.results[0]


def spread(operands: Sequence[Any]) -> Iterator[Any]:
    """A list that holds values stands for them, as in `concat([a, b])`."""
    for operand in operands:
        yield from operand if _holds_values(operand) else [operand]


def _holds_values(operand: Any) -> bool:
    return isinstance(operand, (list, tuple)) and any(isinstance(item, Value) for item in operand)


def _frozen(attribute: Any) -> Any:
    """A copy, since a caller may go on to change its list."""
    return [_frozen(item) for item in attribute] if isinstance(attribute, (list, tuple, range)) else attribute


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _dtype_name(dtype: Any) -> str:
    return np.dtype(dtype).name if isinstance(dtype, (type, np.dtype)) else str(dtype)


class _Writer:
    """Writes nodes as a graph file has them, and names the values that the user did not."""

    def __init__(self, named: Mapping[str, Value]) -> None:
        self.blocks: dict[str, Any] = {}
        self._taken = set(named)
        self._names = {id(value): name for name, value in named.items()}
        self._counts: Counter[str] = Counter()

    def name(self, value: Value) -> str:
        while id(value) not in self._names:
            self._counts[value._stem] += 1
            name = f"{value._stem}_{self._counts[value._stem]}"
            if name not in self._taken:
                self._names[id(value)] = name
        return self._names[id(value)]

    def nodes(self, scope: _Scope) -> dict[str, Any]:
        return {self.name(node.results[0]): self._node(node) for node in scope.nodes}

    def _node(self, node: _Node) -> dict[str, Any]:
        args = [self.name(argument) if isinstance(argument, Value) else argument for argument in node.args]
        written = {"op": node.op, "args": args, **node.attributes}
        captures = [self.name(value) for value in node.captures]
        for key, body in node.bodies.items():
            written[key] = f"{self.name(node.results[0])}.{key}"
            self.blocks[written[key]] = {
                "args": [self.name(value) for value in body.args] + captures,
                "nodes": self.nodes(body),
                "outputs": [self.name(value) for value in body.outputs],
            }
        if captures:
            written["with"] = captures
        if len(node.results) > 1:
            written["results"] = [self.name(value) for value in node.results[1:]]
        return written
