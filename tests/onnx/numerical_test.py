"""The random and signal operators, where ONNX's own node tests say nothing."""

import math
import statistics

from case import OnnxTest
from protos import DOUBLE, INT64, model, node, scalar, tensor

COUNT = 10000


class Drawing(OnnxTest):
    def drawn(self, op, inputs="", stored=(), **attributes):
        """From two nodes that are alike, which must not be merged."""
        nodes = [node(op, inputs, name, seed=1.0, **attributes) for name in "yz"]
        outputs = self.calls(self.save(model(nodes, outputs="y z", stored=stored)), {})[0]["outputs"]
        self.assertNotEqual(outputs["y"]["data"], outputs["z"]["data"])
        return outputs["y"]

    def assert_moments(self, result, dtype, mean, deviation):
        self.assertEqual((result["dtype"], math.prod(result["shape"])), (dtype, COUNT))
        self.assertAlmostEqual(statistics.fmean(result["data"]), mean, delta=4 * deviation / math.sqrt(COUNT))
        self.assertAlmostEqual(statistics.stdev(result["data"]), deviation, delta=0.04 * deviation)

    def test_each_has_the_moments_of_its_attributes(self):
        like = [tensor("x", [COUNT], [0.25] * COUNT)]
        self.assert_moments(self.drawn("RandomNormal", shape=[COUNT], mean=3.0, scale=2.0), "f32", 3, 2)
        self.assert_moments(self.drawn("RandomUniform", shape=[COUNT], high=6.0, dtype=DOUBLE), "f64", 3, 3**0.5)
        self.assert_moments(self.drawn("RandomNormalLike", "x", like, scale=2.0, dtype=DOUBLE), "f64", 0, 2)
        self.assert_moments(self.drawn("RandomUniformLike", "x", like, low=-5.0), "f32", -2, 3**0.5)
        self.assert_moments(self.drawn("Bernoulli", "x", like, dtype=INT64), "i64", 0.25, 3**0.5 / 4)
        odds = [tensor("x", [1, 2], [math.log(3), 0])]
        self.assert_moments(self.drawn("Multinomial", "x", odds, sample_size=COUNT), "i32", 0.25, 3**0.5 / 4)


class Spectra(OnnxTest):
    def test_a_complex_signal_has_windowed_frames_with_both_sides(self):
        stored = [
            tensor("x", [1, 3, 2], [1, 2, 3, 4, 5, 6]),
            tensor("step", [], [1], INT64),
            tensor("window", [2], [1, 0.5]),
        ]
        path = self.save(model([node("STFT", "x step window", "y", onesided=0)], stored=stored))
        self.assert_close(self.result(path), [2.5, 4, -0.5, 0, 5.5, 7, 0.5, 1])

    def test_bands_past_the_spectrum_are_refused(self):
        sizes = [tensor(name, [], [size], INT64) for name, size in (("bands", 4), ("points", 16), ("rate", 8000))]
        nodes = [scalar("low", 0.0), scalar("high", 9e4), node("MelWeightMatrix", "bands points rate low high", "y")]
        self.assertIn("outside the spectrum", self.refusal(model(nodes, stored=sizes)))
