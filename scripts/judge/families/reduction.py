"""Reductions, orderings and products."""

from ..draft import Draft, Unfit
from ..dtypes import F16, F32, FLOATS, GRADC_NAMES, I32, I64, INTEGERS
from ..node import Value

REDUCTIONS = "Sum Mean Mean Max Min Prod L1 L2 SumSquare LogSum LogSumExp"


def apply_reduction(g: Draft, op: str, x: Value) -> Value:
    d = g.dice
    axes = d.axes(x.rank, g.opset >= 11) if x.rank and d.chance(0.8) else None
    return g.op(op, x, axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag(0.3))


def reduce(g: Draft) -> list[Value]:
    d = g.dice
    op = "Reduce" + d.choice(REDUCTIONS.split())
    g.aim(op, among=FLOATS if "Log" in op else GRADC_NAMES)
    if op == "ReduceMean" and not g.wants_gradients and d.chance(0.3):
        g.aim(op, among=INTEGERS)
    if op in ("ReduceMax", "ReduceMin") or (op == "ReduceMean" and g.dtype in INTEGERS):
        g.allow_extremes()
    shape = d.shape(empty=0 if op == "ReduceMean" else 0.06)  # The mean of nothing is undefined.
    if op == "ReduceProd":
        shape = [min(size, 2 if len(shape) > 2 else 3) for size in shape[:3]]
    if op == "ReduceL2" and g.dtype in (I32, I64) and d.chance():  # The squares overflow, though the result fits.
        return [apply_reduction(g, op, g.given(d.data(shape, g.dtype) * (10**5 if g.dtype == I32 else 10**10)))]
    return [apply_reduction(g, op, g.tensor(shape))]


def extreme_position(g: Draft) -> list[Value]:
    op = g.dice.choice(["ArgMax", "ArgMin"])
    g.aim(op)
    g.allow_extremes()
    x = g.tensor(g.dice.shape(1, empty=0))
    return [g.op(op, x, axis=g.axis(x), keepdims=g.dice.flag(), select_last_index=g.dice.flag())]


def running(g: Draft) -> list[Value]:
    d = g.dice
    op = d.choice(["CumSum", "CumSum", "CumProd"])
    g.aim(op)
    x = g.tensor(d.shape(1))
    return [g.op(op, x, axis=g.axis(x), exclusive=d.flag(), reverse=d.flag())]


def top_k(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("TopK")
    g.allow_extremes()
    x = g.tensor(d.shape(1, 3, empty=0))
    axis = g.axis(x)
    count = d.randint(0 if g.opset >= 11 and d.chance(0.1) else 1, x.shape[axis])
    return g.ops("TopK", x, results=[None, None], axis=axis, k=count, K=[count], largest=d.flag())


def matmul(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("MatMul")
    batch, (rows, inner, columns) = d.shape(0, 2)[:2], d.shape(3, 3)
    a = g.tensor([inner] if d.chance(0.15) else [*d.narrowed(batch), rows, inner])
    b = g.tensor([inner] if d.chance(0.15) else [*d.narrowed(batch), inner, columns])
    return [g.op("MatMul", a, b)]


def gemm(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Gemm", among=FLOATS)
    (rows, inner, columns), flips_a, flips_b = d.shape(3, 3), d.flag(0.3), d.flag()
    a, b = (
        g.tensor([inner, rows] if flips_a else [rows, inner]),
        g.tensor([columns, inner] if flips_b else [inner, columns]),
    )
    c = g.weights(d.narrowed([rows, columns])) if d.chance(0.8) else None
    alpha, beta = d.choice([None, None, 1.0, -0.5]), d.choice([None, None, 0.0, 2.0])
    return [g.op("Gemm", a, b, c, transA=flips_a, transB=flips_b, alpha=alpha, beta=beta)]


def grouped_matmul(g: Draft) -> list[Value]:
    d = g.dice
    g.opset, g.dtype = 29, d.choice([F32, F32, F16])
    (rows, inner, columns), groups, flips = d.shape(3, 3, 0), d.choice([1, 3, 20]), d.flag()
    w = g.weights([groups, columns, inner] if flips else [groups, inner, columns])
    picks = g.given(d.integers(0, groups - 1, [rows, d.randint(1, 3)]), I64)
    bias = g.weights([groups, columns]) if d.chance() else None
    return [g.op("GroupedMatMul", g.weights([rows, inner]), w, picks, bias, transB=flips)]


def einsum(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Einsum")
    sizes = {letter: d.randint(1, 4) for letter in "abcd"}
    batch = d.shape(1, 2, 0) if d.chance(0.3) else []
    dots = "..." * bool(batch)
    terms = ["".join(d.choices(list(sizes), k=d.randint(1, 3))) for _ in range(d.randint(1, 3))]
    used = sorted(set("".join(terms)))
    result = "->" + dots + "".join(d.sample(used, d.randint(0, len(used)))) if d.chance(0.75) else ""
    if max(batch, default=0) > 7:
        raise Unfit
    operands = [g.tensor([*batch, *(sizes[letter] for letter in term)]) for term in terms]
    return [g.op("Einsum", *operands, equation=d.choice([",", ", "]).join(dots + term for term in terms) + result)]
