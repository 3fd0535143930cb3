"""The commands of the manual's ONNX page work, on a one-layer model with ResNet-18's names."""

import random
import shutil
import struct
import unittest

from case import OnnxTest
from harness import shell_blocks
from protos import model, node, noise, pack, port, tensor
from training_harness import npy_header

SIDE = 56
RESNET = model(
    [
        node("Conv", "image conv1.weight", "conv", strides=[28, 28]),
        node("Relu", "conv", "active"),
        node("GlobalAveragePool", "active", "pooled"),
        node("Flatten", "pooled", "features"),
        node("Gemm", "features fc.weight fc.bias", "logits", transB=1),
    ],
    [port("image", ["batch", 3, "height", "width"])],
    "logits",
    [
        noise("conv1.weight", [512, 3, 1, 1]),
        tensor("fc.weight", [2, 512], [0] * 1024),
        tensor("fc.bias", [2], [1, 2]),
    ],
)
TOUR, *FINE_TUNING = shell_blocks("onnx.md")


class Page(OnnxTest):
    def save_images(self, name, labels):
        """Each image is all of its label's colour."""
        colours = [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
        planes = b"".join(pack([level]) * SIDE * SIDE for label in labels for level in colours[label])
        self.save(npy_header("f", (len(labels), 3, SIDE, SIDE)) + planes, name)

    def test_the_tour(self):
        for folder in (".", "models/resnet"):
            self.save(RESNET, f"{folder}/model.onnx")
        for folder in (".", "models/resnet/test_data_set_0"):
            self.save(noise("image", [1, 3, SIDE, SIDE]), f"{folder}/input_0.pb")
        self.save(tensor("logits", [1, 2], [1, 2]), "models/resnet/test_data_set_0/output_0.pb")
        self.save_images("batch.npy", [0, 1])
        self.assertIn("PASS", self.shell(TOUR))
        self.assertTrue((self.folder / "graph.safetensors").exists())

    @unittest.skipUnless(shutil.which("jq"), "needs jq")
    def test_fine_tuning(self):
        labels = random.Random(1).choices(range(3), k=200)
        self.save(RESNET, "resnet18.onnx")
        self.save_images("images.npy", labels)
        self.save(npy_header("q", (len(labels),)) + struct.pack(f"<{len(labels)}q", *labels), "labels.npy")
        self.save_images("new.npy", [2, 0, 1])
        self.assertEqual(self.shell("".join(FINE_TUNING)).split()[-3:], ["2", "0", "1"])
