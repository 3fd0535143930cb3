"""--params, and that random values never stand in for what was not given."""

import array
import json
import struct

from training_harness import CLASSIFIER, TrainingTest

LINE = {
    "inputs": {"x": {"shape": ["batch"], "normal": [0, 1]}, "target": {"shape": ["batch"], "normal": [0, 1]}},
    "params": {"w": {"shape": [1], "normal": [0, 1]}, "b": {"shape": [1], "normal": [0, 1]}},
    "nodes": {
        "product": {"op": "mul", "args": ["x", "w"]},
        "y": {"op": "add", "args": ["product", "b"]},
        "loss": {"op": "mse", "args": ["y", "target"]},
    },
    "outputs": ["y", "loss"],
    "loss": "loss",
}


class Params(TrainingTest):
    def setUp(self):
        super().setUp()
        self.write("line.json", LINE)
        self.x = f"--input=x={self.npy('v.npy', [1, 2])}"

    def params(self, name, dtypes=None, **values):
        header = {
            key: {"dtype": (dtypes or {}).get(key, "F32"), "shape": [4 if key in (dtypes or {}) else 1]}
            | {"data_offsets": [4 * i, 4 * i + 4]}
            for i, key in enumerate(values)
        }
        text = json.dumps(header).encode()
        (self.folder / name).write_bytes(struct.pack("<Q", len(text)) + text + array.array("f", values.values()))
        return f"--params={name}"

    def predict(self, *flags, status=0):
        result = self.json("predict", "line.json", "--device=cpu", self.x, *flags, status=status)
        return result["error"] if status else result["outputs"]["y"]["data"]

    def test_predict_needs_trained_params(self):
        self.assertRegex(self.predict(status=2), "param 'w' .*--params")
        self.assertEqual(len(self.predict("--partial-params")), 2)

    def test_a_missing_key_is_refused_unless_that_is_meant(self):
        only_w = self.params("w.safetensors", w=0)
        self.assertRegex(self.predict(only_w, status=2), "lacks 'b'.*--partial-params")
        self.assertIn("lacks 'b'", self.gradc("run", "line.json", "--dim=batch=1", only_w, status=2).stderr)
        own = self.json("run", "line.json", "--device=cpu", self.x, "--dump=b")["outputs"]["b"]["data"]
        self.assertEqual(self.predict(only_w, "--partial-params"), own * 2)
        self.assertEqual(self.predict(only_w, f"--input=b={self.npy('b.npy', [5])}"), [5, 5])

    def test_running_statistics_count_as_params(self):
        plain = {"nodes": {"loss": {"op": "sum", "args": ["w"]}}, "outputs": ["loss"], "state": {}}
        self.train(self.write("plain.json", CLASSIFIER | plain), *self.data, "--save=p.safetensors")
        done = self.gradc("predict", "g.json", *self.data, "--params=p.safetensors", status=2)
        self.assertIn("lacks 'mean', 'var'", done.stderr)

    def test_several_files_and_shards(self):
        files = self.params("1.safetensors", w=2), self.params("2.safetensors", b=1)
        self.assertEqual(self.predict(*files), [3, 5])
        self.assertEqual(self.predict(*files, self.params("later.safetensors", w=3)), [4, 7])
        shards = {"w": "1.safetensors", "b": "2.safetensors", "unused": "absent.safetensors"}
        self.assertEqual(
            self.predict("--params", self.write("m.safetensors.index.json", {"weight_map": shards})), [3, 5]
        )

    def test_a_member_that_is_not_used_cannot_fail_the_load(self):
        self.assertEqual(self.predict(self.params("p.safetensors", {"scales": "F8_E4M3"}, w=2, b=1, scales=0)), [3, 5])

    def test_a_member_is_not_split_to_fit_a_dimension(self):
        self.write("line.json", LINE | {"params": LINE["params"] | {"w": {"shape": ["n", 2]}}})
        (self.folder / "params").mkdir()
        self.npy("params/w.npy", range(4))
        self.assertIn("never merged or split", self.predict("--params=params", "--partial-params", status=2))

    def test_random_labels_beside_real_data_are_refused(self):
        self.assertIn("input 'target' is not given", self.error("line.json", self.x))
        both = self.params("p.safetensors", w=2, b=1)
        self.assertIn("input 'target' is not given", self.predict(both, "--output=loss", status=2))
        self.write("line.json", LINE | {"outputs": ["loss"]})
        self.assertIn("--input target=FILE", self.predict(both, status=2))

    def test_no_output_replaces_what_is_read(self):
        both = self.params("p.safetensors", w=2, b=1)
        more = self.params("more.safetensors", w=2, b=1, other=3)
        before = self.bytes("p.safetensors"), self.bytes("more.safetensors"), self.bytes("v.npy")
        self.predict(both, "--out=p.safetensors", status=2)
        self.predict(both, "--out=v.npy", status=2)
        data = (self.x, "--input=target=v.npy")
        for flags in ([both, "--plot=p.safetensors"], [more, "--save=more.safetensors"], ["--checkpoint=v.npy"]):
            self.assertEqual(len(self.train("line.json", *data, *flags, "--overwrite", status=2)), 1)
        self.assertEqual((self.bytes("p.safetensors"), self.bytes("more.safetensors"), self.bytes("v.npy")), before)
        self.train("line.json", *data, both, "--save=p.safetensors")
        self.assertNotEqual(self.bytes("p.safetensors"), before[0])
