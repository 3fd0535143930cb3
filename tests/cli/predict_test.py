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
        self.assertIn("output 'pairs' cannot be computed in batches", done.stderr)

    def reshaping(self, batch, *steps):
        """x[batch, 2, 3] through these reshapes and transposes, on five rows that count from 0."""
        nodes = {
            f"n{i}": {"op": "reshape" if "shape" in step else "transpose", "args": [f"n{i - 1}" if i else "x"], **step}
            for i, step in enumerate(steps)
        }
        graph = {"inputs": {"x": {"shape": [batch, 2, 3]}}, "nodes": nodes, "outputs": [f"n{len(steps) - 1}"]}
        return self.write("moves.json", graph), f"--input=x={self.npy('v.npy', range(30), (5, 2, 3))}"

    def test_a_batch_size_written_into_a_reshape_follows_the_batch(self):
        time_first, back = {"perm": [1, 0, 2]}, {"perm": [1, 0, 2, 3]}
        for batch, steps, shape in (
            (4, [{"shape": [4, -1]}], [5, 6]),
            (4, [{"shape": [8, 3]}, {"shape": [4, 2, 3]}], [5, 2, 3]),
            (4, [time_first, {"shape": [2, 4, 1, 3]}, back], [5, 2, 1, 3]),
            (1, [{"shape": [1, 6]}], [5, 6]),
        ):
            for flags in ([], ["--batch-size=3"]):
                (output,) = self.predict(*self.reshaping(batch, *steps), *flags).values()
                self.assertEqual((output["shape"], output["data"]), (shape, list(range(30))), steps)

    def test_a_reshape_that_hides_the_batch_is_refused(self):
        for batch, steps in (
            (4, [{"shape": [2, 12]}]),
            (2, [{"shape": [4, 3]}, {"shape": [2, 2, 3]}]),
            (1, [{"shape": [1, 1, 6]}]),
        ):
            done = self.gradc("predict", *self.reshaping(batch, *steps), "--device=cpu", "--batch-size=3", status=2)
            self.assertIn("cannot reshape", done.stderr)
