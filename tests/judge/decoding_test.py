"""gradc decode on each kind of ONNX decoder, against ONNX Runtime. Run with scripts/pinned-python."""

import os
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "scripts/peers"))

from onnx_decoding import decode, worst_shortfall  # noqa: E402

GRADC = Path(os.environ.get("GRADC", ROOT / "build/gradc"))
CONTEXT = 40
SHAPES = {"words": [50, 64], "places": [CONTEXT, 64], "wq": [64, 64], "wk": [64, 32], "wv": [64, 32], "head": [64, 50]}
HEAD = """
<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
decoder (int64[batch, steps] input_ids, int64[batch, total] attention_mask, {inputs}
         float[batch, 2, past, 16] past_k, float[batch, 2, past, 16] past_v)
    => (float[batch, steps, 50] logits, float[batch, 2, total, 16] present_k, float[batch, 2, total, 16] present_v)
    <int64 zero = {{0}}, int64 one = {{1}}, int64 window = {{5}}, int64[1] second = {{1}}, int64[1] third = {{2}},
     float none = {{0}}, float low = {{-1e30}}, float scale = {{0.25}}, int64[4] to_heads = {{0, 0, -1, 16}},
     int64[3] flat = {{0, 0, -1}}, int64[5] twice = {{1, 1, 2, 1, 1}}, int64[4] four = {{1, 4, -1, 16}}>
{{
    past_shape = Shape <start=2, end=3> (past_k)
    steps_shape = Shape <start=1> (input_ids)
    first = Squeeze (past_shape)
    count = Squeeze (steps_shape)
    end = Add (first, count)
    own = Range (first, end, one)
    word = Gather (words, input_ids)
    place = Gather (places, {positions})
    x = Add (word, place)
    q = MatMul (x, wq)
    k = MatMul (x, wk)
    v = MatMul (x, wv)
    {attention}
    y = Add (x, mixed)
    logits = MatMul (y, head)
}}
"""
SPELLED = """
    q_split = Reshape (q, to_heads)
    q_heads = Transpose <perm=[0, 2, 1, 3]> (q_split)
    {cache_k}
    {cache_v}
    keys = Range (zero, end, one)
    query = Unsqueeze (own, second)
    gap = Sub (query, keys)
    is_earlier = GreaterOrEqual (gap, zero)
    is_near = Less (gap, window)
    is_used = Cast <to=9> (attention_mask)
    is_allowed = {allowed}
    is_seen = And (is_allowed, is_used)
    mask = Where (is_seen, none, low)
    turned = Transpose <perm=[0, 1, 3, 2]> (all_k)
    products = MatMul (q_heads, turned)
    scaled = Mul (products, scale)
    capped = {cap} (scaled)
    scores = Add (capped, mask)
    weights = Softmax (scores)
    heads = MatMul (weights, all_v)
    moved = Transpose <perm=[0, 2, 1, 3]> (heads)
    mixed = Reshape (moved, flat)
"""
CACHE = """
    @_split = Reshape (@, to_heads)
    @_heads = Transpose <perm=[0, 2, 1, 3]> (@_split)
    present_@ = Concat <axis=2> (past_@, @_heads)
    @_groups = Unsqueeze (present_@, third)
    @_repeated = Expand (@_groups, twice)
    all_@ = Reshape (@_repeated, four)
"""
GROUP_QUERY = """
    used = ReduceSum <keepdims=0> (attention_mask, second)
    last = Sub (used, one)
    lasts = Cast <to=6> (last)
    total_shape = Shape <start=1> (attention_mask)
    total_length = Cast <to=6> (total_shape)
    mixed, present_k, present_v = com.microsoft.GroupQueryAttention <num_heads=4, kv_num_heads=2, local_window_size=5>
        (q, k, v, past_k, past_v, lasts, total_length)
"""


def spelled(allowed="Identity (is_earlier)", cap="Identity"):
    return SPELLED.format(cache_k=CACHE.replace("@", "k"), cache_v=CACHE.replace("@", "v"), allowed=allowed, cap=cap)


class DecodingTest(unittest.TestCase):
    def write(self, attention, has_positions=True, inputs=""):
        inputs += "int64[batch, steps] position_ids," * has_positions
        positions = "position_ids" if has_positions else "own"
        model = parser.parse_model(HEAD.format(inputs=inputs, positions=positions, attention=attention))
        generator = np.random.default_rng(0)
        for name, shape in SHAPES.items():
            model.graph.initializer.append(numpy_helper.from_array(generator.normal(0, 0.4, shape).astype("f"), name))
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        onnx.save(model, Path(folder.name) / "model.onnx")
        return Path(folder.name) / "model.onnx"

    def notes_of_right_run(self, model):
        """It fills the context, with a prompt whose padding would pass the end."""
        for length in (3, 35):
            prompt = list(range(length))
            result, notes = decode(GRADC, model, prompt, CONTEXT - length + 1, "--device", "cpu", "--kernels")
            self.assertNotIn("error", result)
            self.assertEqual(worst_shortfall(model, prompt, result["tokens"], {}), 0)
            self.assertLessEqual(result["stats"]["recorded"], 2)
            self.assertEqual({k["size"] for k in result["kernels"]["token"] if k["kind"] == "commit"}, {"1"})
        return notes

    def refusal(self, model, count=8):
        result, notes = decode(GRADC, model, [1, 2], count, "--device", "cpu")
        self.assertIn("error", result)
        return notes

    def test_recognised_attention_is_bounded(self):
        for has_positions in (True, False):
            for allowed in ("Identity (is_earlier)", "And (is_earlier, is_near)"):
                self.assertEqual(self.notes_of_right_run(self.write(spelled(allowed), has_positions)), "")

    def test_other_attention_has_a_fixed_past(self):
        for has_positions in (True, False):
            notes = self.notes_of_right_run(self.write(spelled(cap="Softsign"), has_positions))
            self.assertIn("reads the whole of each cache, since", notes)

    def test_group_query_attention_shares_its_buffers(self):
        self.assertEqual(self.notes_of_right_run(self.write(GROUP_QUERY)), "")

    def test_the_context_ends_with_the_table_of_positions(self):
        self.assertIn(f"the context is full at {CONTEXT} tokens", self.refusal(self.write(spelled()), CONTEXT))

    def test_refuses_what_a_fixed_past_would_change(self):
        windowed = spelled("And (is_earlier, is_near)", "Softsign")
        self.assertIn("'mask' depends on the length of the past", self.refusal(self.write(windowed)))
        unmasked = spelled(cap="Softsign").replace("And (is_allowed, is_used)", "Identity (is_allowed)")
        self.assertIn("does not heed 'attention_mask'", self.refusal(self.write(unmasked)))
        self.assertIn("input 'encoded' is unknown", self.refusal(self.write(spelled(), inputs="float[1] encoded,")))


if __name__ == "__main__":
    unittest.main()
