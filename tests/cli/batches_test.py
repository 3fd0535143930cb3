"""Results, metrics and accumulated gradients do not depend on how the rows are cut into batches."""

import math

from training_harness import DEVICES, TrainingTest


def op(name, *args, **attributes):
    return {"op": name, "args": list(args), **attributes}


X = [[0.5, -1], [2, 0.25], [-1.5, 3], [1, 1], [4, -2], [0, 0.75], [-3, -0.5]]
LABELS = [0, -100, -100, -100, 2, 1, 2]
NODES = {
    "z": op("linear", "x", "w"),
    "entropy": op("cross_entropy", "z", "labels"),
    "weighted": op("onnx.SoftmaxCrossEntropyLoss", "z", "labels", "class_weights", ignore_index=-100),
    "squares": op("square", "z"),
    "total": op("sum", "squares"),
    "average": op("mean", "squares"),
    "root": op("sqrt", "average"),
    "by_hand": op("div", "total", {"dim": "batch"}),
    "is_kept": op("ge", "labels", 0),
    "mask": op("cast", "is_kept", dtype="f32"),
    "per_row": op("sum", "squares", axes=[1]),
    "masked": op("mul", "per_row", "mask"),
    "masked_total": op("sum", "masked"),
    "kept": op("sum", "mask"),
    "masked_mean": op("div", "masked_total", "kept"),
    "w_squares": op("square", "w"),
    "penalty": op("sum", "w_squares"),
    "two_tasks": op("add", "entropy", "average"),
    "penalised": op("add", "total", "penalty"),
    "largest": op("max", "z"),
    "least": op("min", "z", axes=[0]),
    "product": op("prod", "z"),
    "count": op("sum", "is_kept"),
    "turned": op("transpose", "z"),
    "gram": op("matmul", "turned", "z"),
    "squeezed": op("onnx.Squeeze", "per_row"),
    "spread": op("var", "z"),
    "running": op("cumsum", "z", axis=0),
    "shares": op("softmax", "z", axis=0),
    "winner": op("argmax", "per_row"),
    "first": op("take", "z", 0),
    "scaled": op("div", "z", {"dim": "batch"}),
    "head": op("slice", "z", axis=0, stop=200),
}
GRAPH = {
    "inputs": {"x": {"shape": ["batch", 2]}, "labels": {"shape": ["batch"], "dtype": "i64"}},
    "params": {"w": {"data": [[0.5, -0.25], [0.125, 1], [-0.75, 0.5]]}},
    "constants": {"class_weights": [1, 2, 5]},
    "nodes": NODES,
}
LOSSES = ["entropy", "weighted", "total", "average", "root", "by_hand", "masked_mean", "two_tasks", "penalised"]
SCALARS = [*LOSSES, "largest", "product", "count", "penalty"]


class Batches(TrainingTest):
    def setUp(self):
        super().setUp()
        x = self.npy("x.npy", [value for row in X for value in row], (len(X), 2))
        self.data = [f"--input=x={x}", f"--input=labels={self.npy('labels.npy', LABELS, code='q')}"]

    def graph(self, outputs, loss="entropy", **nodes):
        return self.write("g.json", GRAPH | {"nodes": NODES | nodes, "outputs": outputs, "loss": loss})

    def whole(self, *flags):
        return self.json("run", "g.json", "--device=ref", *self.data, *flags)

    def assert_close(self, got, want, message=None):
        for a, b in zip(got, want, strict=True):
            self.assertTrue(math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-6), (message, got, want))

    def assert_predicts_as_one_batch(self, *sizes, device="cpu"):
        wanted = self.whole()["outputs"]
        for size in sizes:
            outputs = self.json("predict", "g.json", f"--device={device}", *self.data, f"--batch-size={size}")[
                "outputs"
            ]
            for name, want in wanted.items():
                self.assertEqual(outputs[name] | {"data": 0}, want | {"data": 0}, name)
                self.assert_close(outputs[name]["data"], want["data"], name)

    def test_predict_gives_what_one_batch_would(self):
        self.graph([*SCALARS, "least", "gram", "squeezed", "turned"])
        self.assert_predicts_as_one_batch(1, 2, 3, 7)
        self.assert_predicts_as_one_batch(3, device="vulkan")

    def test_a_lookup_of_each_row_by_its_position_is_per_row(self):
        positions = {
            "size": op("onnx.Shape", "x", end=1),
            "zero": op("cast", 0, dtype="i64"),
            "one": op("cast", 1, dtype="i64"),
            "own": op("onnx.Range", "zero", "size", "one"),
            "same": op("take", "z", "own"),
            "column": op("reshape", "own", shape=[-1, 1]),
            "written": op("onnx.ScatterND", "z", "column", "squares"),
            "sizes": op("onnx.Shape", "x"),
            "width": op("take", "sizes", 1),
            "factor": op("cast", "width", dtype="f32"),
            "by_width": op("mul", "z", "factor"),
            "before": op("sub", "own", 1),
            "rolled": op("take", "z", "before"),
        }
        self.graph(["same", "written", "by_width"], **positions)
        self.assert_predicts_as_one_batch(2)
        for name in ("rolled", "own"):
            done = self.gradc("predict", "g.json", *self.data, "--batch-size=2", f"--output={name}", status=2)
            self.assertIn(f"output '{name}' cannot be computed in batches", done.stderr)

    def test_an_assignment_to_a_slice_is_per_row(self):
        def assignment(row, column):
            return {
                "size": op("onnx.Shape", "x", end=1),
                "zero": op("cast", 0, dtype="i64"),
                "one": op("cast", 1, dtype="i64"),
                "range": op("onnx.Range", "zero", "size", "one"),
                "own": op("reshape", "range", shape=[-1, 1]),
                "before": op("sub", "own", 1),
                "zeros": op("mul", "own", 0),
                "ones": op("add", "zeros", 1),
                "by_place": op("minimum", "own", 1),
                "odd": op("onnx.Mod", "size", 2),
                "by_size": op("add", "zeros", "odd"),
                "places": op("concat", row, column, axis=1),
                "written": op("onnx.ScatterND", "z", "places", "per_row"),
            }

        self.graph(["written"], **assignment("own", "ones"))
        self.assert_predicts_as_one_batch(1, 3)
        for places in (("before", "ones"), ("zeros", "ones"), ("own", "by_place"), ("own", "by_size")):
            graph = self.graph(["written"], **assignment(*places))
            done = self.gradc("predict", graph, "--device=cpu", *self.data, "--batch-size=3", status=2)
            self.assertIn("'written' cannot be computed in batches", done.stderr)

    def test_a_column_and_a_list_of_rows_do_not_broadcast_to_a_loss(self):
        nodes = {
            "y": op("sum", "z", axes=[1], keepdims=True),
            "t": op("cast", "labels", dtype="f32"),
            "t_column": op("reshape", "t", shape=[-1, 1]),
            "t_row": op("reshape", "t", shape=[1, -1]),
            "y_row": op("transpose", "y"),
            "pairs": op("add", "y", "y_row"),
            "pairs_shape": op("onnx.Shape", "pairs"),
            "y_expanded": op("onnx.Expand", "y", "pairs_shape"),
            "t_expanded": op("onnx.Expand", "t", "pairs_shape"),
            "scaled_error": op("mul", "error", "average"),
            "cost": op("mean", "scaled_error"),
        }
        for error in (op("sub", "y", "t"), op("sub", "y_expanded", "t_expanded")):
            refusal = self.error(self.graph([], "cost", error=error, **nodes), *self.data, "--batch-size=1")
            self.assertRegex(refusal, r"node 'error' .* 'y' is \[n, 1\] and 'labels' is \[n\]")
        for error in (op("sub", "y", "t_row"), op("sub", "y", "t_column"), op("sub", "t_column", "t")):
            self.train(self.graph([], "cost", error=error, **nodes), *self.data, "--batch-size=3")

    def test_predict_refuses_by_name_what_mixes_rows(self):
        for name in ("spread", "running", "shares", "winner", "first", "scaled", "head"):
            done = self.gradc("predict", self.graph([name]), "--device=cpu", *self.data, "--batch-size=2", status=2)
            self.assertRegex(done.stderr, f"output '{name}' cannot be computed in batches: '{name}' .* --batch-size 7")
            self.assert_predicts_as_one_batch(7)

    def test_a_graph_that_takes_one_size_of_batch(self):
        self.data[1:] = []
        for size in (1, 7):
            nodes = {
                "fixed": op("add", "picked", "zeros"),
                "picked": op("take", "x", "own"),
                "hidden": op("reshape", "fixed", shape=[size, 1, 2]),
                "joined": op("concat", "x", "zeros", axis=1),
                "total": op("sum", "joined"),
                "average": op("mean", "joined"),
            }
            constants = {"zeros": [[0, 0]] * size, "own": {"dtype": "i64", "data": list(range(size))}}
            graph = {"inputs": {"x": {"shape": [size, 2]}}, "constants": constants, "nodes": nodes}
            self.write("g.json", graph | {"outputs": ["hidden", "total", "average"]})
            self.npy("x.npy", range(28), (14, 2))
            outputs = self.json("predict", "g.json", "--device=cpu", *self.data)["outputs"]
            self.assertEqual([output["data"] for output in outputs.values()], [list(range(28)), [378], [378 / 56]])

    def test_a_number_that_may_be_the_batch_size_is_refused(self):
        nodes = {"total": op("sum", "x"), "share": op("div", "total", 4), "third": op("div", "total", 3)}
        self.write("g.json", {"inputs": {"x": {"shape": [4, 2]}}, "nodes": nodes, "outputs": ["share"]})
        done = self.gradc("predict", "g.json", "--device=cpu", self.data[0], status=2)
        self.assertIn("'share' (div) has a number that may stand for the batch size", done.stderr)
        third = self.json("predict", "g.json", "--device=cpu", self.data[0], "--output=third")["outputs"]["third"]
        self.assert_close(third["data"], [sum(map(sum, X)) / 3])

    def test_metrics_are_those_of_all_rows(self):
        self.graph(SCALARS)
        wanted = [output["data"][0] for output in self.whole()["outputs"].values()]
        held = [flag.replace("--input", "--validation") for flag in self.data]
        for device, size in (("cpu", 1), ("cpu", 2), ("cpu", 7), ("vulkan", 3)):
            (line,) = self.train("g.json", *self.data, *held, "--lr=0", f"--batch-size={size}", device=device)
            for key in ("metrics", "val_metrics"):
                self.assert_close([line[key][name] for name in SCALARS], wanted, (size, key))

    def test_a_metric_that_mixes_rows_is_refused_and_such_a_loss_is_not(self):
        self.graph(["spread", "total"])
        self.assertRegex(self.error("g.json", *self.data, "--batch-size=2"), "metric 'spread' .* --output")
        (line,) = self.train("g.json", *self.data, "--batch-size=2", "--output=total")
        self.assertEqual(list(line["metrics"]), ["entropy", "total"])
        self.assertIn("'z' cannot be shown as a metric", self.error("g.json", *self.data, "--dump=z"))
        done = self.gradc("train", self.graph([], "spread"), "--device=cpu", *self.data, "--batch-size=2")
        self.assertIn("mean over the batches", done.stderr)

    def test_accumulation_gives_the_gradient_of_one_large_batch(self):
        first = [value for row in GRAPH["params"]["w"]["data"] for value in row]
        for loss in LOSSES:
            self.graph([loss], loss)
            slopes = self.whole("--grad")["gradients"]["w"]["data"]
            for device, size in zip(DEVICES if loss == "two_tasks" else ("cpu", "cpu"), (2, 1), strict=True):
                flags = ("--optimizer=sgd", "--lr=1", "--no-shuffle", f"--batch-size={size}", "--accumulate=7")
                self.train("g.json", *self.data, *flags, "--save=p.safetensors", device=device)
                stepped = [a - b for a, b in zip(first, slopes, strict=True)]
                self.assert_close(self.saved("p.safetensors")["w"], stepped, loss)
        for loss in ("largest", "spread"):
            refusal = self.error(self.graph([], loss), *self.data, "--batch-size=2", "--accumulate=2")
            self.assertIn(f"one large batch for the loss '{loss}'", refusal)

    def test_a_count_under_dropout_is_that_of_the_step(self):
        # The loss is the mean of w over the kept elements, whose slopes sum to 1 whichever they are.
        nodes = {
            "ones": op("add", "mask", 1),
            "dropped": op("dropout", "ones", p=0.3),
            "w_total": op("sum", "w"),
            "terms": op("mul", "dropped", "w_total"),
            "top": op("sum", "terms"),
            "bottom": op("sum", "dropped"),
            "ratio": op("div", "top", "bottom"),
        }
        flags = ("--optimizer=sgd", "--lr=1", "--batch-size=2", "--accumulate=4", "--epochs=3", "--save=p.safetensors")
        self.train(self.graph([], "ratio", **nodes), *self.data, *flags)
        self.assert_close(self.saved("p.safetensors")["w"][:2], [0.5 - 3, -0.25 - 3])

    def test_an_epoch_whose_labels_are_all_ignored_fails(self):
        self.npy("labels.npy", [-100] * len(X), code="q")
        self.assertIn("every label is ignored", self.error(self.graph([]), *self.data, status=1))
