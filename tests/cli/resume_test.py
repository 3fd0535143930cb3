"""gradc train: checkpoints, interruptions and resumed runs."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

from harness import GRADC
from training_harness import CLASSIFIER, DEVICES, TrainingTest

FLAGS = [
    "--optimizer=adamw",
    "--lr=0.01",
    "--accumulate=2",
    "--warmup=3",
    "--validation-split=0.2",
    "--patience=1000",
    "--seed=5",
]


class Resuming(TrainingTest):
    def start(self, epochs, *args):
        command = [GRADC, "train", "g.json", *self.data, *FLAGS, "--device=cpu", "--threads=1", f"--epochs={epochs}"]
        run = subprocess.Popen([*command, *args], cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.addCleanup(run.communicate)
        self.addCleanup(run.kill)
        return run

    def assert_resumes_to_the_same_bits(self, epochs, *args, device="cpu"):
        flags = (*self.data, *FLAGS, f"--epochs={epochs}", *args)
        whole = self.train("g.json", *flags, "--checkpoint=whole.ckpt", "--save=whole.safetensors", device=device)
        rest = self.train(
            "g.json", *flags, "--checkpoint=c.ckpt", "--resume=c.ckpt", "--save=p.safetensors", device=device
        )
        self.assertTrue(0 < len(rest) < len(whole))
        self.assertEqual([line["loss"] for line in rest], [line["loss"] for line in whole[-len(rest) :]])
        self.assertEqual(self.bytes("p.safetensors"), self.bytes("whole.safetensors"))
        self.assertEqual(self.bytes("c.ckpt"), self.bytes("whole.ckpt"))

    def epochs_in_checkpoint(self):
        return self.bytes("c.ckpt").count(b'\\"lr\\"')

    def test_more_epochs(self):
        for device in DEVICES:
            for precision in ("--matmul-precision=f32", "--matmul-precision=f16"):
                self.train("g.json", *self.data, *FLAGS, precision, "--epochs=2", "--checkpoint=c.ckpt", device=device)
                self.assert_resumes_to_the_same_bits(4, precision, device=device)

    def test_ctrl_c_saves_and_exits(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            run = self.start(10**6, "--checkpoint=c.ckpt", "--save=p.safetensors", "--batch-size=2")
            run.stdout.readline()
            run.send_signal(number)
            self.assertEqual(run.wait(), 128 + number)
            self.assertIn(b"--resume c.ckpt", run.stderr.read())
            self.assertEqual(set(self.saved("p.safetensors")), {"w", "head", "mean", "var"})
            self.assert_resumes_to_the_same_bits(self.epochs_in_checkpoint() + 2, "--batch-size=2")

    def test_a_kill_during_a_checkpoint_write(self):
        run = self.start(10**6, "--checkpoint=c.ckpt", "--checkpoint-every=1", "--batch-size=2")
        run.stdout.readline()
        # The draft is open only while it is being written, so the run is paused until it is caught with one.
        while True:
            run.send_signal(signal.SIGSTOP)
            self.assertTrue(os.WIFSTOPPED(os.waitpid(run.pid, os.WUNTRACED)[1]))
            files = [Path(os.readlink(link)) for link in Path(f"/proc/{run.pid}/fd").iterdir()]
            if any(file.parent == self.folder.resolve() and file.name.startswith(("#", ".gradc-")) for file in files):
                break
            run.send_signal(signal.SIGCONT)
            time.sleep(0.001)
        run.kill()
        run.wait()
        self.assert_resumes_to_the_same_bits(self.epochs_in_checkpoint() + 2, "--batch-size=2")

    def test_a_write_that_is_cut_short_leaves_the_last_checkpoint(self):
        self.train("g.json", *self.data, *FLAGS, "--checkpoint=c.ckpt")
        before = self.bytes("c.ckpt")

        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

        flags = (*self.data, *FLAGS, "--epochs=3", "--checkpoint=c.ckpt", "--resume=c.ckpt")
        self.assertIn("cannot write", self.error("g.json", *flags, status=3, preexec_fn=limit))
        self.assertEqual(self.bytes("c.ckpt"), before)

    def test_a_checkpoint_from_elsewhere_is_refused(self):
        self.train("g.json", *self.data, "--checkpoint=c.ckpt", "--save=p.safetensors")
        before = self.bytes("c.ckpt")
        wider = {"head": {"shape": [5, 6], "data": 0}}
        self.write("wider.json", CLASSIFIER | {"params": CLASSIFIER["params"] | wider})
        self.write("other.json", CLASSIFIER | {"nodes": CLASSIFIER["nodes"] | {"d": {"op": "relu", "args": ["n"]}}})
        (self.folder / "cut.ckpt").write_bytes(before[:-9])
        refusals = {
            "another graph: param 'head' is f32[5, 6]": ["wider.json"],
            "another graph, whose nodes differ": ["other.json"],
            "--batch-size was 8, and is now 5": ["g.json", "--batch-size=5"],
            '--optimizer was "adam", and is now "sgd"': ["g.json", "--optimizer=sgd"],
            "not a checkpoint": ["g.json", "--resume=p.safetensors"],
            "cut.ckpt": ["g.json", "--resume=cut.ckpt"],
        }
        for message, (graph, *flags) in refusals.items():
            with self.subTest(message):
                common = ("--epochs=2", "--resume=c.ckpt", "--checkpoint=c.ckpt")
                self.assertIn(message, self.error(graph, *self.data, *common, *flags))
                self.assertEqual(self.bytes("c.ckpt"), before)
        done = self.gradc("train", "g.json", *self.data, "--device=cpu", "--epochs=2", "--resume=c.ckpt", "--lr=0.5")
        self.assertIn("--lr was not given, and is now 0.5", done.stderr)
