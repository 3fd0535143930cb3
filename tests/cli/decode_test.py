"""gradc decode, against gradc run on the whole sequence and against closed forms."""

import json
import math
from collections import Counter

from harness import ROOT, CommandTest

DECODER = json.loads((ROOT / "graphs/decoder.json").read_text())
DEVICES = ("cpu", "ref", "vulkan")


def ids(tokens):
    return ",".join(map(str, tokens))


def changed(graph=None, layer=None, **nodes):
    model = json.loads(json.dumps(DECODER)) | (graph or {})
    model["blocks"]["layer"]["nodes"] |= layer or {}
    model["nodes"] |= nodes
    return model


def with_logits(rows):
    """A model whose logits after token i are rows[i]."""
    return {
        "inputs": {"tokens": {"dtype": "i32", "shape": [1, "time"]}},
        "constants": {"table": rows},
        "nodes": {"logits": "take(table, tokens)"},
        "outputs": ["logits"],
    }


class DecodeTest(CommandTest):
    def decode(self, model, prompt, count, *flags, device="cpu"):
        path = self.write("model.json", model)
        return self.json("decode", path, "--tokens", ids(prompt), "--count", count, "--device", device, *flags)

    def refusal(self, model, *flags):
        return self.gradc("decode", self.write("model.json", model), "--device", "cpu", *flags, status=2).stderr

    def assert_greedy(self, model, prompt, tokens):
        self.write("sequence.json", model | {"inputs": {"tokens": {
            "dtype": "i32", "shape": ["batch", "time"], "data": [prompt + tokens[:-1]]}},
            "dims": model["dims"] | {"time": len(prompt) + len(tokens) - 1},
            "nodes": model["nodes"] | {"best": "argmax(logits)"}, "outputs": ["best"]})  # fmt: skip
        best = self.json("run", "sequence.json", "--device", "cpu")["outputs"]["best"]["data"]
        self.assertEqual(tokens, best[len(prompt) - 1 :])

    def test_gives_the_greedy_tokens_of_the_whole_sequence(self):
        for device in DEVICES:
            self.assert_greedy(DECODER, [5, 7, 9], self.decode(DECODER, [5, 7, 9], 20, device=device)["tokens"])
        for length in (1, 16, 17, 513):
            prompt = [i * 37 % 600 for i in range(length)]
            self.assert_greedy(DECODER, prompt, self.decode(DECODER, prompt, 8)["tokens"])

    def test_windows_tables_of_positions_and_heads_that_name_the_length(self):
        model = changed(
            {"dims": DECODER["dims"] | {"context": 21}},
            {"mixed": "attention(q, k, v, causal=true, window=4)"},
            hidden="layer(take(embedding, tokens) + take(slice(head, stop=context), positions), repeat=2)",
            logits="linear(reshape(hidden, shape=[batch, time, width]), head)",
        )
        prompt = list(range(17))
        self.assert_greedy(model, prompt, self.decode(model, prompt, 5)["tokens"])

    def test_a_token_is_one_launch_with_no_upload(self):
        short, long = (self.decode(DECODER, [1], count, "--context", 64, device="vulkan")["stats"] for count in (2, 42))
        self.assertEqual(long["recorded"], 2)
        growth = {key: long[key] - short[key] for key in ("launches", "uploads", "download_bytes")}
        self.assertEqual(growth, {"launches": 40, "uploads": 0, "download_bytes": 160})

    def test_caches_are_written_in_place_and_the_head_takes_one_row(self):
        for flags in ((), ("--top-k", 5, "--top-p", 0.9)):
            for kernels in self.decode(DECODER, [1, 2], 2, "--kernels", *flags)["kernels"].values():
                commits = [kernel["size"] for kernel in kernels if kernel["kind"] == "commit"]
                self.assertEqual(set(commits), {"1"})
                heads = [kernel["size"] for kernel in kernels if "logits" in kernel["nodes"].split(", ")]
                self.assertEqual(heads, ["1x600x32"])

    def test_streams_ids_and_stops_only_at_a_stop(self):
        path = self.write("model.json", with_logits([[0, 1, 0], [0, 0, 1], [1, 0, 0]]))
        self.assertEqual(self.gradc("decode", path, "--tokens", 0, "--count", 4).stdout, "1,2,0,1\n")
        self.assertEqual(self.gradc("decode", path, "--tokens-file", "-", "--stop", 0, input="2 0\n").stdout, "1,2,0\n")
        self.assertEqual(self.json("decode", path, "--tokens", 0, "--count", 0)["tokens"], [])

    def test_draws_follow_their_distribution(self):
        logits = [1, 3, "-inf", 2, 0, 2]
        model = with_logits([logits] * len(logits))
        cases = {
            ("--temperature", 2): ([0, 1, 3, 4, 5], 2),
            ("--top-k", 2): ([1, 3], 1),  # Of equals, the first stays.
            ("--top-p", 0.85): ([1, 3, 5], 1),
            ("--top-p", 0): ([1], 1),
            ("--top-k", 3, "--top-p", 0.7): ([1, 3], 1),  # The share is of what top-k leaves.
            ("--top-p", 0.85, "--temperature", 3): ([0, 1, 3, 5], 3),
        }
        draws = 4000
        for flags, (kept, temperature) in cases.items():
            counts = Counter(self.decode(model, [0], draws, *flags)["tokens"])
            self.assertEqual(sorted(counts), kept, flags)
            weights = {token: math.exp(logits[token] / temperature) for token in kept}
            for token, weight in weights.items():
                share = weight / sum(weights.values())
                self.assertLessEqual(abs(counts[token] - draws * share), 4 * math.sqrt(draws * share * (1 - share)))

    def test_a_seed_draws_the_same_on_every_device(self):
        flags = ("--temperature", 1.5, "--top-p", 0.95, "--seed")
        model = with_logits([[math.sin(i * j + j) for j in range(40)] for i in range(40)])
        runs = [self.decode(model, [1, 2], 30, *flags, 3, device=device)["tokens"] for device in DEVICES]
        self.assertEqual(runs, [runs[0]] * len(DEVICES))
        self.assertNotEqual(runs[0], self.decode(model, [1, 2], 30, *flags, 4)["tokens"])

    def test_logits_that_are_not_finite(self):
        for row in ([0, "nan", 1], [0, "inf", 1], ["-inf"] * 3):
            for flags in ((), ("--temperature", 1), ("--top-k", 2), ("--top-p", 0.5)):
                message = self.refusal(with_logits([[0, 99, 0], row, row]), "--tokens", 0, *flags)
                self.assertIn("model.json: the logits after 2 tokens are not finite", message)

    def test_bad_prompts_and_a_full_context(self):
        self.assertIn("token id 600 is out of range", self.refusal(DECODER, "--tokens", "1,600"))
        self.assertIn("token id -1 is out of range", self.refusal(DECODER, "--tokens=-1"))
        self.assertIn("not 'x'", self.refusal(DECODER, "--tokens", "1,x"))
        self.assertIn("the prompt is empty", self.refusal(DECODER, "--tokens", ","))
        self.assertIn("room for 2047 new ones", self.refusal(DECODER, "--tokens", "1,2", "--count", 2**40))
        self.assertIn("model's own 2048", self.refusal(DECODER, "--tokens", 1, "--context", 2049))
        flags = ("--tokens", "1,2", "--context", 4, "--count", 9, "--stop", 0)
        done = self.gradc("decode", "model.json", *flags, status=2)
        self.assertIn("the context is full at 4 tokens", done.stderr)
        self.assertEqual(done.stdout, ids(self.decode(DECODER, [1, 2], 3)["tokens"]) + "\n")

    def test_refuses_what_a_cache_would_change(self):
        cases = {
            "must be causal": changed(layer={"mixed": "attention(q, k, v)"}),
            "'hidden.0.normed' (cumsum) mixes positions": changed(layer={"normed": "cumsum(x, axis=1)"}),
            "mixes positions": changed(layer={"normed": "x - mean(x, axes=[1], keepdims=true)"}),
            "(roll)": changed(layer={"normed": "roll(x, shifts=1, axis=1)"}),
            "(rope) depends on": changed(layer={"mixed": "attention(rope(q), k, v, causal=true)"}),
            "length of the sequence": changed(layer={"normed": "x / time"}),
            "'positions' must be": changed(positions="arange(time, dtype='i32') + 1"),
            "no language model": {"inputs": {"x": 1}, "outputs": ["x"]},
        }
        for cause, model in cases.items():
            self.assertIn(cause, self.refusal(model, "--tokens", "1,2"))
