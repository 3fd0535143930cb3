"""gradc train: batches, metrics, schedules, devices and what it shows."""

import math
import os
import pty
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from harness import GRADC, ROOT
from training_harness import CLASSIFIER, DEVICES, MEAN, TrainingTest, npy_header

STILL = ("--optimizer=sgd", "--lr=0")


class Batches(TrainingTest):
    def fit_mean(self, values, *args, **options):
        lines = self.train(
            "mean.json", f"--input=x={self.npy('v.npy', values)}", "--save=p.safetensors", *args, **options
        )
        return lines, self.saved("p.safetensors")["w"][0]

    def test_each_row_is_used_once_and_a_short_batch_counts_for_less(self):
        values = [2.0**row for row in range(11)]
        for device in DEVICES:
            lines, _ = self.fit_mean(values, *STILL, "--batch-size=4", "--epochs=3", device=device)
            for line in lines:
                self.assertAlmostEqual(line["metrics"]["average"] * 11, 2047, places=3)
            self.assertEqual([line["steps"] for line in lines], [3, 6, 9])

    def test_the_order_follows_the_seed_and_the_epoch(self):
        def last_row(*args):  # This rate moves w to each batch's mean.
            return self.fit_mean(range(1000), "--optimizer=sgd", "--lr=0.5", "--batch-size=1", *args)[1]

        self.assertEqual(last_row("--no-shuffle"), 999)
        self.assertEqual(last_row("--seed=1"), last_row("--seed=1"))
        self.assertEqual(len({last_row(), last_row("--seed=1"), last_row("--epochs=2"), 999}), 4)

    def test_accumulation_equals_one_large_batch(self):
        for device in DEVICES:
            flags = ("--optimizer=sgd", "--lr=0.25", "--no-shuffle", "--batch-size=2", "--accumulate=2")
            _, w = self.fit_mean([1, 2, 3, 6, 4, 4, 10], *flags, device=device)
            self.assertAlmostEqual(w, (3 / 2 + 6) / 2, places=5)

    def test_a_batch_size_written_into_a_reshape_follows_a_short_batch(self):
        nodes = MEAN["nodes"] | {
            "column": {"op": "reshape", "args": ["x"], "shape": [4, 1]},
            "error": {"op": "sub", "args": ["w", "column"]},
        }
        self.write("mean.json", MEAN | {"nodes": nodes})
        for device in DEVICES:
            flags = ("--optimizer=sgd", "--lr=0.25", "--no-shuffle", "--batch-size=4")
            _, w = self.fit_mean([1, 2, 3, 6, 4, 4, 10], *flags, device=device)
            self.assertAlmostEqual(w, (3 / 2 + 6) / 2, places=5)

    def test_drop_last(self):
        lines, _ = self.fit_mean([1, 3, 100], *STILL, "--no-shuffle", "--batch-size=2", "--drop-last")
        self.assertEqual(lines[0]["metrics"]["average"], 2)

    def test_a_validation_split_is_apart_from_the_training_rows(self):
        lines, _ = self.fit_mean([2.0**row for row in range(10)], *STILL, "--validation-split=0.3", "--epochs=2")
        for line in lines:
            trained, held = round(line["metrics"]["average"] * 7), round(line["val_metrics"]["average"] * 3)
            self.assertEqual((trained | held, trained & held, held.bit_count()), (1023, 0, 3))

    def test_schedules(self):
        def rates(*args):
            return [line["lr"] for line in self.fit_mean([1], "--lr=1", "--epochs=6", *args)[0]]

        self.assertEqual(rates("--schedule=step", "--step-size=2", "--gamma=0.5"), [1, 1, 0.5, 0.5, 0.25, 0.25])
        wanted = [0.5, 1, *(0.2 + 0.4 * (1 + math.cos(math.pi * step / 4)) for step in range(4))]
        for got, want in zip(rates("--schedule=cosine", "--warmup=2", "--min-lr=0.2"), wanted, strict=True):
            self.assertAlmostEqual(got, want)

    def test_early_stopping_saves_the_best_epoch(self):
        # w passes 4, 6, 7, ... on its way to 8.
        flags = ("--optimizer=sgd", "--lr=0.25", f"--validation=x={self.npy('held.npy', [6])}", "--epochs=50")
        lines, w = self.fit_mean([8], *flags, "--patience=2")
        self.assertEqual(([line["val_loss"] for line in lines], w), ([4, 0, 1, 2.25], 6))
        lines, w = self.fit_mean([8], *flags, "--patience=1", "--monitor=max:loss")
        self.assertEqual((len(lines), w), (2, 4))


class Learning(TrainingTest):
    def test_frozen_params_stay_and_validation_changes_nothing(self):
        self.train("g.json", *self.data, "--epochs=0", "--save=first.safetensors")
        held = [flag.replace("--input", "--validation") for flag in self.data]
        for name, flags in {"a": [], "b": held}.items():
            self.train("g.json", *self.data, "--epochs=2", "--freeze=w", f"--save={name}.safetensors", *flags)
        first, after = self.saved("first.safetensors"), self.saved("a.safetensors")
        self.assertEqual([name for name in first if first[name] == after[name]], ["w"])
        self.assertEqual(self.bytes("a.safetensors"), self.bytes("b.safetensors"))

    def test_a_gpu_step_is_one_launch_and_moves_only_rows_and_metrics(self):
        flags = (*self.data, "--epochs=3", "--schedule=cosine", "--clip-norm=1", "--optimizer=adamw", "--lr=0.05")
        resident = self.train("g.json", *flags, "--save=a.safetensors", device="vulkan")
        stats = resident[-1]["stats"]
        self.assertEqual((stats["launches"], stats["recorded"], stats["downloads"]), (7, 0, 7))
        self.assertLessEqual(stats["upload_bytes"], 4 * self.ROWS + 7 * 128)
        self.assertLessEqual(stats["download_bytes"], 7 * 16)

        streamed = self.train("g.json", *flags, "--data-memory=0", device="vulkan")
        self.assertGreater(streamed[-1]["stats"]["upload_bytes"], 24 * self.ROWS)
        for other in (streamed, self.train("g.json", *flags), self.train("g.json", *flags, device="ref")):
            self.assertAlmostEqual(other[-1]["loss"], resident[-1]["loss"], places=4)

    def test_loss_scaling_keeps_small_gradients_and_backs_off_from_large_ones(self):
        data = f"--input=x={self.npy('ones.npy', [1, 1], (2, 1))}"
        for device, factor in zip(DEVICES * 2, (1e-9, 1e-9, 1e3, 1e3), strict=True):
            nodes = {
                "y": {"op": "linear", "args": ["x", "w"]},
                "z": {"op": "mul", "args": ["y", factor]},
                "loss": {"op": "mean", "args": ["z"]},
            }
            graph = {"inputs": {"x": {"shape": ["batch", 1]}}, "params": {"w": {"data": [[0]]}}, "nodes": nodes}
            self.write("half.json", graph | {"outputs": ["loss"], "loss": "loss"})
            flags = ("--matmul-precision=f16", "--optimizer=sgd", "--lr=1", "--save=p.safetensors")
            self.train("half.json", data, *flags, device=device)
            self.assertAlmostEqual(self.saved("p.safetensors")["w"][0] / factor, -1, places=2)

    def test_the_examples_learn(self):
        graphs = ROOT / "graphs"
        lines = self.train(graphs / "norm_linear.json", "--epochs=30", "--lr=0.05")
        self.assertLess(lines[-1]["loss"], lines[0]["loss"] / 5)
        flags = ("--batch-size=64", "--epochs=8", "--lr=0.01", "--dim=steps=6", "--validation-split=0.1")
        self.assertGreater(self.train(graphs / "lstm_recall.json", *flags)[-1]["val_metrics"]["accuracy"], 0.95)
        text = self.write("text.txt", "the quick brown fox jumps over the lazy dog. " * 60)
        lines = self.train(
            graphs / "byte_transformer.json", f"--text=text={text}", "--dim=window=17", "--lr=0.01", "--epochs=6"
        )
        self.assertLess(lines[-1]["metrics"]["bits_per_byte"], 1)

    def test_memory_does_not_grow_with_a_streamed_file(self):
        if any(symbol in Path(GRADC).read_bytes() for symbol in (b"__asan_init", b"__tsan_init")):
            self.skipTest("a sanitizer's own memory grows")
        width = 4096
        self.write("wide.json", MEAN | {"inputs": {"x": {"shape": ["batch", width]}}})
        peaks = []
        for rows in (8192, 32768):
            with open(self.folder / "big.npy", "wb") as file:
                file.truncate(file.write(npy_header("f", (rows, width))) + 4 * rows * width)
            flags = ["--device=cpu", "--threads=1", "--input=x=big.npy", "--data-memory=16"]
            with subprocess.Popen(
                [GRADC, "train", "wide.json", *flags], cwd=self.folder, stdout=subprocess.PIPE
            ) as run:
                _, status, usage = os.wait4(run.pid, 0)
            self.assertEqual(status, 0)
            peaks.append(usage.ru_maxrss * 1024)
        self.assertLess(peaks[1] - peaks[0], 4 * 8192 * width)


class Showing(TrainingTest):
    def test_a_bar_is_drawn_only_on_a_terminal(self):
        plain = self.gradc("train", "g.json", *self.data, "--device=cpu", "--epochs=2")
        self.assertRegex(plain.stdout, r"^(epoch \d/2  loss \S+  accuracy \S+  lr 0.001 .*rows/s\n){2}$")
        self.assertEqual(plain.stderr, "")
        reader, terminal = pty.openpty()
        self.gradc("train", "g.json", *self.data, "--device=cpu", stderr=terminal)
        os.close(terminal)
        self.assertRegex(os.read(reader, 4096).decode(), r"\repoch 1/1 \[=* *\].*rows/s.* left")
        os.close(reader)

    def test_the_plot_has_a_line_for_each_metric_and_set(self):
        name = "<a & b>"
        nodes = CLASSIFIER["nodes"] | {name: {"op": "neg", "args": ["accuracy"]}}
        self.write("named.json", CLASSIFIER | {"nodes": nodes, "outputs": [name]})
        self.train("named.json", *self.data, "--epochs=3", "--validation-split=0.2", "--plot=curves.svg")
        picture = ElementTree.parse(self.folder / "curves.svg")
        lines = picture.findall(".//{*}polyline")
        self.assertEqual([len(line.get("points").split()) for line in lines], [3] * 4)
        self.assertIn(name, [text.text for text in picture.findall(".//{*}text")])


class Refusals(TrainingTest):
    def test_bad_input_is_named_before_anything_is_overwritten(self):
        self.write("p.safetensors", "old")
        self.write("c.safetensors", "old")
        x = self.data[0]
        short = self.npy("short.npy", self.labels[1:], code="q")
        wild = self.npy("wild.npy", [*self.labels[:-1], 3], code="q")
        half = self.npy("half.npy", [*self.labels[:-1], 0.5])
        refusals = {
            "has 50 rows, but input 'labels' (short.npy) has 49": [x, f"--input=labels={short}"],
            "row 49 of input 'labels' (wild.npy) holds 3, which is out of range": [x, f"--input=labels={wild}"],
            "half.npy": [x, f"--input=labels={half}"],
            "--input labels=FILE": [x],
            "(wild.npy) holds 3": [*self.data, "--validation=x=x.npy", f"--validation=labels={wild}"],
            "give it with --validation too": [*self.data, "--validation=x=x.npy"],
            "--drop-last": [*self.data, "--batch-size=7"],
            "adam has no setting 'momentum'": [*self.data, "--momentum=0.9"],
            "did you mean 'adam'": [*self.data, "--optimizer=adan"],
            "no param matches 'heed'": [*self.data, "--freeze=heed"],
            "no param to train": [*self.data, "--freeze=*"],
            "--batch-size takes 1 or more": [*self.data, "--batch-size=0"],
            "lr: expected a finite number": [*self.data, "--lr=nan"],
            "which are loss, accuracy": [*self.data, "--patience=1", "--monitor=max:class"],
            "would replace 'x.npy'": [*self.data, "--plot=x.npy"],
            "cannot write": [*self.data, "--plot=x.npy/curves.svg"],
        }
        for message, flags in refusals.items():
            with self.subTest(message):
                outputs = ("--save=p.safetensors", "--checkpoint=c.safetensors", "--checkpoint-every=1")
                self.assertIn(message, self.error("g.json", "--no-shuffle", *outputs, *flags))
                self.assertEqual((self.bytes("p.safetensors"), self.bytes("c.safetensors")), (b"old", b"old"))

    def test_a_loss_that_is_not_finite_names_its_node_and_spares_the_checkpoint(self):
        # w falls by 1 in each step, so the third takes the root of a negative number.
        nodes = {
            "shifted": {"op": "add", "args": ["w", "x"]},
            "root": {"op": "sqrt", "args": ["shifted"]},
            "loss": {"op": "mean", "args": ["root"]},
        }
        self.write("root.json", MEAN | {"nodes": nodes, "outputs": ["loss"]})
        for device in DEVICES:
            for start, subject in {1.5: ": 'root' (sqrt)", 2: "the gradient of 'root' (sqrt)"}.items():
                flags = [f"--input=x={self.npy('v.npy', [start])}", "--optimizer=sgd", "--lr=8", "--clip-value=0.125"]
                self.train(
                    "root.json", *flags, "--epochs=2", "--checkpoint=good.safetensors", "--overwrite", device=device
                )
                flags += ["--epochs=9", "--checkpoint=c.safetensors", "--overwrite", "--save=p.safetensors"]
                message = self.error("root.json", *flags, status=1, device=device)
                self.assertIn("epoch 3, batch 1", message)
                self.assertIn(subject, message)
                self.assertEqual(self.saved("c.safetensors"), self.saved("good.safetensors"))
                self.assertFalse((self.folder / "p.safetensors").exists())
