"""Dropout's masks."""

import json

from harness import CommandTest

SIZE = 4000
GRAPH = {
    "params": {"w": {"shape": [40, 100], "data": 3}},
    "nodes": {
        "a": {"op": "dropout", "args": ["w"], "p": 0.25},
        "b": {"op": "dropout", "args": ["w"], "p": 0.25},
        "loss": {"op": "sum", "args": ["a"]},
    },
    "outputs": ["a", "b"],
    "loss": "loss",
}


class Dropout(CommandTest):
    def two_calls(self, *args, device="cpu"):
        graph = self.write("g.json", GRAPH)
        done = self.gradc("run", graph, f"--device={device}", "--grad", "--json", "--steps=-", *args, input="{}\n{}\n")
        return [json.loads(line) for line in done.stdout.splitlines()]

    def masks(self, *args, **options):
        return [call["outputs"][name]["data"] for call in self.two_calls(*args, **options) for name in "ab"]

    def test_masks_are_independent_across_nodes_replays_and_seeds(self):
        masks = self.masks("--training") + self.masks("--training", "--seed=1")
        for index, mask in enumerate(masks):
            self.assertEqual(set(mask), {0, 4})
            self.assertAlmostEqual(mask.count(0) / SIZE, 1 / 4, delta=0.03)
            for other in [*masks[:index], mask[1:] + mask[:1]]:
                self.assertAlmostEqual(
                    sum(x == y == 0 for x, y in zip(mask, other, strict=True)) / SIZE, 1 / 16, delta=0.02
                )

    def test_every_device_draws_the_same(self):
        wanted = self.masks("--training", device="ref")
        for device, flags in (("cpu", []), ("cpu", ["--eager"]), ("vulkan", [])):
            self.assertEqual(self.masks("--training", *flags, device=device), wanted)

    def test_the_gradient_has_the_same_mask(self):
        for call in self.two_calls("--training"):
            self.assertEqual(
                [round(3 * slope, 5) for slope in call["gradients"]["w"]["data"]], call["outputs"]["a"]["data"]
            )

    def test_it_is_off_outside_training(self):
        self.assertEqual(self.masks(), [[3] * SIZE] * 4)
