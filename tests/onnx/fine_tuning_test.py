"""Losses and adapters on what exporters write."""

import json
import math

from case import OnnxTest
from protos import FLOAT16, INT64, UINT8, model, node, noise, port, tensor
from quantised_test import DEPTH, DEQUANTISED, N_BIT_WEIGHTS, ROWS, SIGNED_WEIGHTS, WANTED, X, n_bits


class Tuning(OnnxTest):
    def table(self, name, rows):
        return self.write(name, "".join(",".join(map(str, row)) + "\n" for row in rows))

    def losses(self, *flags):
        done = self.gradc("train", "model.onnx", "--device=cpu", "--json", "--save=a.safetensors", *flags)
        return [json.loads(line)["loss"] for line in done.stdout.splitlines()]

    def predicted(self, *flags, name="y"):
        return self.json("predict", "model.onnx", "--device=cpu", *flags)["outputs"][name]["data"]

    def test_each_form_of_product_merges(self):
        nodes = [
            node("Gemm", "x w1 b", "h", alpha=0.5),
            node("Transpose", "w2", "t"),
            node("MatMul", "h t", "g"),
            node("Gemm", "g w3", "y", transB=1, alpha=2.0),
        ]
        stored = [noise("w1", [2, 3]), noise("b", [3]), noise("w2", [4, 3]), noise("w3", [3, 4])]
        # The batch size is a number.
        self.save(model(nodes, [port("x", [1, 2])], stored=stored))
        x = f"--input=x={self.table('x.csv', [[1, 2], [0.5, -1], [3, 0]])}"
        flags = [x, f"--input=labels={self.table('l.csv', [[2], [0], [1]])}", "--batch-size=3", "--lr=0.1"]
        first, *_, last = self.losses("--loss=cross_entropy:y", "--lora=2", "--lora-alpha=3", "--epochs=9", *flags)
        self.assertLess(last, first / 2)
        self.gradc("merge", "model.onnx", "--params=a.safetensors", "--out=m.safetensors")
        self.assert_close(self.predicted(x, "--params=a.safetensors"), self.predicted(x, "--params=m.safetensors"))
        # A matrix goes by the name of its reader too.
        self.losses("--loss=cross_entropy:y", "--lora=2", "--lora-on=g", *flags)
        saved = (self.folder / "a.safetensors").read_bytes()
        self.assertEqual([name for name in (b"w1.", b"w2.", b"w3.") if name in saved], [b"w2."])

    def test_quantised_weights_take_adapters(self):
        data = [f"--input=x={self.table('x.csv', [X])}"]
        labels = f"--input=labels={self.table('l.csv', [[y + 1 for y in WANTED]])}"
        for nodes, stored in (([n_bits()], N_BIT_WEIGHTS), (DEQUANTISED, SIGNED_WEIGHTS)):
            self.save(model(nodes, [port("x", ["batch", DEPTH])], stored=stored, opset=21))
            losses = self.losses("--loss=mse:y", "--lora=2", "--epochs=30", "--lr=0.01", *data, labels)
            self.assert_close(losses[:1], [1], 1e-3)
            got = self.predicted(*data, "--params=a.safetensors")
            self.assertLess(sum((one - y - 1) ** 2 for one, y in zip(got, WANTED, strict=True)) / ROWS, 0.2)
            self.gradc("merge", "model.onnx", "--params=a.safetensors", "--out=m.safetensors", "--overwrite")
            self.assert_close(self.predicted(*data, "--params=m.safetensors"), got, 1e-4)

    def test_weights_that_stay_integers_are_not_merged(self):
        nodes = [node("DequantizeLinear", "codes scale", "w"), node("MatMul", "x w", "y")]
        stored = [tensor("codes", [2, 2], [1, 2, 3, 4], UINT8), tensor("scale", [], [0.5])]
        self.save(model(nodes, [port("x", ["batch", 2])], stored=stored))
        rows = self.table("x.csv", [[1, 2]])
        self.losses("--loss=mse:y", "--lora=1", f"--input=x={rows}", f"--input=labels={rows}")
        refusal = self.gradc("merge", "model.onnx", "--params=a.safetensors", "--out=m.npz", status=2).stderr
        self.assertIn("cannot be merged", refusal)

    def test_adapters_of_halves_are_f32(self):
        inputs = [port("x", ["batch", 2], FLOAT16)]
        self.save(model([node("MatMul", "x w", "y")], inputs, stored=[noise("w", [2, 2], FLOAT16)]))
        rows = self.table("x.csv", [[1, 2], [0.5, -1]])
        flags = [f"--input=x={rows}", f"--input=labels={rows}", "--lr=0.1", "--epochs=20"]
        first, *_, last = self.losses("--loss=mse", "--lora=2", *flags)
        self.assertLess(last, first / 2)
        self.assertNotIn(b"F16", (self.folder / "a.safetensors").read_bytes())

    def test_a_decoder_learns_from_tokens_alone(self):
        words, places = [[0, 1, 2], [1, 0, 0], [3, 1, 0]], [[0, 0, 1], [2, 0, 0], [0, 1, 0], [0, 0, 0]]
        nodes = [
            node("Gather", "words input_ids", "e"),
            node("Gather", "places position_ids", "p"),
            node("Add", "e p", "new"),
            node("Concat", "past_key_values.0.key new", "logits", axis=1),
        ]
        inputs = [port(name, ["rows", "time"], INT64) for name in ("input_ids", "attention_mask", "position_ids")]
        inputs.append(port("past_key_values.0.key", ["rows", "before", 3]))
        stored = [tensor("words", [3, 3], sum(words, [])), tensor("places", [4, 3], sum(places, []))]
        self.save(model(nodes, inputs, "logits", stored))
        rows = [[2, 0, 1, 1], [1, 2, 2, 0]]

        def term(row, at):
            logits = [a + b for a, b in zip(words[row[at]], places[at], strict=True)]
            return math.log(sum(map(math.exp, logits))) - logits[row[at + 1]]

        flags = ["--loss=next_token:logits", f"--tokens-file={self.write('ids.txt', sum(rows, []))}", "--dim=time=4"]
        flags.append("--batch-size=2")
        self.assert_close(self.losses(*flags), [sum(term(row, at) for row in rows for at in range(3)) / 6])
        mask = f"--input=attention_mask={self.table('mask.csv', [[0, 1, 1, 1], [1, 1, 0, 0]])}"
        self.assert_close(self.losses(*flags, mask), [(term(rows[0], 1) + term(rows[0], 2) + term(rows[1], 0)) / 3])
