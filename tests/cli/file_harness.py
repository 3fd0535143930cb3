"""Small tensor files and ONNX models, and checks that a folder is left as it was."""

import json
import struct
import sys

from harness import ROOT, CommandTest

sys.path.append(str(ROOT / "tests/onnx"))
import protos

CPU = ("--device", "cpu")


def npy(values):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({len(values)},), }}".ljust(117) + "\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + protos.pack(values)


def scaling(weight, size=4):
    return protos.model(
        [protos.node("Mul", "x w", "y")],
        [protos.port("x", ["n", size])],
        stored=[protos.tensor("w", [size], [weight] * size)],
    )


class FileTest(CommandTest):
    def put(self, name, contents):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(contents)
        return name

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def everything(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}

    def assert_refused(self, cause, *args, status=2, **options):
        before = self.everything()
        done = self.gradc(*args, status=status, **options)
        self.assertIn(cause, done.stdout + done.stderr)
        self.assertEqual({path for path, _ in self.everything().items() ^ before.items()}, set())
