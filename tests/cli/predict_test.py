"""gradc predict."""

from training_harness import DEVICES, TrainingTest


class Predicting(TrainingTest):
    def predict(self, graph, *args, device="cpu"):
        return self.json("predict", graph, f"--device={device}", *args)["outputs"]

    def test_it_evaluates_a_trained_graph_and_needs_labels_only_for_metrics(self):
        held = [flag.replace("--input", "--validation") for flag in self.data]
        lines = self.train("g.json", *self.data, *held, "--epochs=8", "--lr=0.05", "--save=p.safetensors")
        for device in DEVICES:
            alone = self.predict("g.json", "--params=p.safetensors", self.data[0], "--batch-size=7", device=device)
            self.assertEqual(alone, {"class": {"dtype": "i64", "shape": [self.ROWS], "data": self.labels}})
        scored = self.predict("g.json", "--params=p.safetensors", *self.data, "--batch-size=7")
        self.assertEqual(scored["accuracy"]["data"], [1])
        self.assertAlmostEqual(scored["loss"]["data"][0], lines[-1]["val_loss"], places=6)
        missing = self.gradc("predict", "g.json", "--device=cpu", self.data[0], "--output=loss", status=2)
        self.assertIn("--input labels=FILE", missing.stderr)

    def test_outputs_are_joined_along_their_batch_axis(self):
        nodes = {
            "turned": {"op": "transpose", "args": ["x"]},
            "flat": {"op": "reshape", "args": ["x"], "shape": [-1]},
            "centre": {"op": "mean", "args": ["x"], "axes": [0]},
            "pairs": {"op": "linear", "args": ["x", "x"]},
        }
        data = f"--input=x={self.npy('v.npy', range(10), (5, 2))}"
        for batch in ("batch", 2):
            graph = {"inputs": {"x": {"shape": [batch, 2]}}, "nodes": nodes, "outputs": ["turned", "flat", "centre"]}
            for size in (1, 2, 9):
                outputs = self.predict(self.write("moves.json", graph), data, f"--batch-size={size}")
                self.assertEqual(
                    outputs["turned"], {"dtype": "f32", "shape": [2, 5], "data": [0, 2, 4, 6, 8, 1, 3, 5, 7, 9]}
                )
                self.assertEqual(outputs["flat"]["data"], list(range(10)))
                self.assertEqual(outputs["centre"]["data"], [4, 5])
        done = self.gradc("predict", "moves.json", "--device=cpu", data, "--output=pairs", status=2)
        self.assertIn("output 'pairs': its shape [2, 2] cannot be joined", done.stderr)
