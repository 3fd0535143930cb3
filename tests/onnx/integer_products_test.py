"""Products of quantised bytes against their definition, at sizes that fill tiles and leave ragged edges."""

import itertools
import json
import random

from case import OnnxTest
from protos import FLOAT, FLOAT16, Tensor, message, model, node, port, tensor

UINT8, INT8 = 2, 3
DEVICES = [["cpu"], *(["cpu", "--limits", limit] for limit in ("avx-vnni", "avx2", "portable")), ["ref"]]
DEVICES += [["vulkan"], ["vulkan", "--limits", "minimum"]]


def stored_bytes(name, shape, values, kind):
    return Tensor(message((1, *shape), (2, kind), (8, name), (9, bytes(value % 256 for value in values))))


def drawn(count, kind, spread=None):
    draws, low = random.Random(count), -128 * (kind == INT8)
    levels = [draws.gauss(128, spread) if spread else draws.uniform(-30, 285) for _ in range(count)]
    return [low + min(max(round(level), 0), 255) for level in levels]


def convolved(x, w, channels, filters, side):
    """With 3 x 3 windows and padding of 1."""
    taps = list(itertools.product(range(channels), range(3), range(3)))
    return [
        sum(
            x[(c * side + i + di - 1) * side + j + dj - 1] * w[((f * channels + c) * 3 + di) * 3 + dj]
            for c, di, dj in taps
            if 0 < i + di <= side and 0 < j + dj <= side
        )
        for f, i, j in itertools.product(range(filters), range(side), range(side))
    ]


class IntegerProducts(OnnxTest):
    def assert_exact(self, contents, inputs, want, operands=("u8 a", "i8 b")):
        path = self.save(contents)
        plan = self.gradc("plan", path, "--device", "cpu", "--bodies").stdout
        for operand in operands:
            self.assertIn(f"{operand} = ", plan)
        step = json.dumps({"set": inputs}) + "\n"
        for device in DEVICES:
            with self.subTest(device=device):
                printed = self.gradc("run", path, "--json", "--steps", "-", "--device", *device, input=step).stdout
                self.assertEqual(json.loads(printed)["outputs"]["y"]["data"], want)

    def test_no_pair_of_weights_saturates(self):
        """Nearly all sums in 16 bits could in the first columns, and fewer in each further 16."""
        rows, depth, columns = 7, 203, 53
        a = [255] * depth + drawn((rows - 1) * depth, UINT8)
        kinds = [drawn(depth * columns, INT8, spread) for spread in (None, 36, 24, 22)]
        b = [kinds[i % columns // 16][i] for i in range(depth * columns)]
        want = [
            sum(a[i * depth + k] * b[k * columns + j] for k in range(depth))
            for i, j in itertools.product(range(rows), range(columns))
        ]
        nodes, stored = [node("MatMulInteger", "a b", "y")], [stored_bytes("b", [depth, columns], b, INT8)]
        contents = model(nodes, [port("a", [rows, depth], UINT8)], stored=stored)
        self.assert_exact(contents, {"a": {"shape": [rows, depth], "data": a}}, want)

    def test_padding_is_a_zero_point_that_is_given_at_run_time(self):
        channels, filters, side = 3, 18, 5
        x, w = drawn(channels * side * side, INT8), drawn(filters * channels * 9, UINT8)
        want = convolved([each + 9 for each in x], [each - 200 for each in w], channels, filters, side)
        stored = [stored_bytes("w", [filters, channels, 3, 3], w, UINT8), stored_bytes("wz", [], [200], UINT8)]
        shape = [1, channels, side, side]
        nodes = [node("ConvInteger", "x w xz wz", "y", pads=[1] * 4)]
        contents = model(nodes, [port("x", shape, INT8), port("xz", [], INT8)], stored=stored)
        self.assert_exact(contents, {"x": {"shape": shape, "data": x}, "xz": -9}, want)

    def test_pairs_around_a_convolution_become_a_product_of_bytes(self):
        channels, filters, side = 8, 20, 4
        x, w = drawn(channels * side * side, INT8), drawn(filters * channels * 9, INT8, spread=20)
        scales = [2.0 ** -(6 + f % 3) for f in range(filters)]
        sums = convolved([each - 5 for each in x], w, channels, filters, side)
        want = [min(max(round(each / 4 * scales[i // side**2] / 0.5) + 5, -128), 127) for i, each in enumerate(sums)]
        stored = [stored_bytes("w", [filters, channels, 3, 3], w, INT8), stored_bytes("z", [], [5], INT8)]
        stored += [tensor("ws", [filters], scales), tensor("xs", [], [0.25]), tensor("ys", [], [0.5])]
        nodes = [
            node("QuantizeLinear", "x xs z", "xq"),
            node("DequantizeLinear", "xq xs z", "xf"),
            node("DequantizeLinear", "w ws", "wf", axis=0),
            node("Conv", "xf wf", "sums", pads=[1] * 4),
            node("QuantizeLinear", "sums ys z", "y"),
        ]
        shape = [1, channels, side, side]
        contents = model(nodes, [port("x", shape, FLOAT)], stored=stored)
        self.assert_exact(contents, {"x": {"shape": shape, "data": [(each - 5) / 4 for each in x]}}, want)

    def test_bytes_that_are_stored_as_f16_are_not_quantised(self):
        x = drawn(45, INT8)
        contents = model([node("Cast", "x", "y", to=FLOAT16)], [port("x", [45], INT8)])
        self.assert_exact(contents, {"x": x}, x, operands=[])

    def test_scales_along_the_depth_keep_a_product_in_floats(self):
        a, b, scales = drawn(8, UINT8), drawn(16, INT8), [1, 0.5, 2, 4]
        want = [sum(a[4 * i + k] * b[4 * k + j] * scales[k] for k in range(4)) for i in range(2) for j in range(4)]
        stored = [stored_bytes("b", [4, 4], b, INT8), tensor("bs", [4], scales), tensor("one", [], [1])]
        nodes = [node("DequantizeLinear", "a one", "af"), node("DequantizeLinear", "b bs", "bf", axis=0)]
        contents = model([*nodes, node("MatMul", "af bf", "y")], [port("a", [2, 4], UINT8)], stored=stored)
        self.assert_exact(contents, {"a": {"shape": [2, 4], "data": a}}, want, ["f32 a"])
