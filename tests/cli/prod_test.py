"""The CPU's `prod` against Python's, where the partial products leave the range of any float."""

import array
import itertools
import math
import random

from harness import CommandTest

SUBNORMAL = 3 * 2.0**-149


def factors(draws, length, special):
    """Large ones and then small ones, whose product is near 1, with `special` put among them."""
    powers = [draws.randint(60, 120) for _ in range((length - len(special)) // 2)]
    row, drift = [], 1
    for power in powers + [-power for power in powers]:
        mantissa = draws.choice([-1, 1]) * draws.randint(256, 511) / (512 if abs(drift) > 1 else 256)
        drift *= mantissa
        row.append(mantissa * 2.0**power)
    for factor in special:
        row.insert(draws.randint(0, len(row)), factor)
    return row + [1] * (length - len(row))


def product_in_f64(row):
    mantissa, exponent = 1, 0
    for factor in row:
        mantissa, power = math.frexp(mantissa * factor)
        exponent += power
    return math.ldexp(mantissa, exponent)


class Prod(CommandTest):
    def test_it_is_right_along_rows_and_down_columns_in_one_tile_or_many(self):
        specials = [(1, 1), (SUBNORMAL, 2.0**127), (0, 1), (-math.inf, 1), (0, math.inf), (math.nan, 1)]
        draws = random.Random(1)
        for length, count in ((7, 300), (61, 40), (1001, 36), (8300, 6)):
            rows = [factors(draws, length, special) for special in itertools.islice(itertools.cycle(specials), count)]
            data = [[x if math.isfinite(x) else str(x) for x in row] for row in rows]
            inputs = {
                "rows": {"shape": [count, length], "data": data},
                "columns": {"shape": [length, count], "data": list(zip(*data, strict=True))},
            }
            nodes = {"along": "prod(rows, axes=[1])", "down": "prod(columns, axes=[0])"}
            graph = self.write("g.json", {"inputs": inputs, "nodes": nodes, "outputs": list(nodes)})
            wanted = list(map(product_in_f64, rows))
            for flags in ([], ["--limits=avx2"], ["--limits=sse4"], ["--limits=portable"]):
                self.gradc("run", graph, "--device=cpu", "--out", self.folder / "out", *flags)
                for name in nodes:
                    got = array.array("f", (self.folder / "out" / f"{name}.npy").read_bytes().split(b"\n", 1)[1])
                    for x, want in zip(got, wanted, strict=True):
                        agrees = math.isclose(x, want, rel_tol=2e-5) or (math.isnan(x) and math.isnan(want))
                        self.assertTrue(agrees, f"{name} of {length} with {flags}: {x}, not {want}")
