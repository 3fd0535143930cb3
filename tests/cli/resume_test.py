"""gradc train: checkpoints, interruptions and resumed runs."""

import json
import os
import resource
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

from harness import GRADC, ROOT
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
        whole = self.train(
            "g.json", *flags, "--checkpoint=whole.ckpt", "--save=whole.safetensors", "--overwrite", device=device
        )
        rest = self.train(
            "g.json", *flags, "--checkpoint=c.ckpt", "--resume=c.ckpt", "--save=p.safetensors", device=device
        )
        self.assertTrue(0 < len(rest) < len(whole))
        self.assertEqual([line["loss"] for line in rest], [line["loss"] for line in whole[-len(rest) :]])
        self.assertEqual(self.bytes("p.safetensors"), self.bytes("whole.safetensors"))
        self.assertEqual(self.bytes("c.ckpt"), self.bytes("whole.ckpt"))

    def epochs_in_checkpoint(self):
        contents = self.bytes("c.ckpt")
        header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
        return sum(run["count"] for run in json.loads(header["__metadata__"]["gradc.checkpoint"])["history"])

    def test_more_epochs(self):
        for device in DEVICES:
            for precision in ("--matmul-precision=f32", "--matmul-precision=f16"):
                self.train(
                    "g.json",
                    *self.data,
                    *FLAGS,
                    precision,
                    "--epochs=2",
                    "--checkpoint=c.ckpt",
                    "--overwrite",
                    device=device,
                )
                self.assert_resumes_to_the_same_bits(4, precision, device=device)

    def test_ctrl_c_saves_and_exits(self):
        for number in (signal.SIGINT, signal.SIGTERM):
            run = self.start(10**6, "--checkpoint=c.ckpt", "--save=p.safetensors", "--batch-size=2", "--overwrite")
            run.stdout.readline()
            run.send_signal(number)
            self.assertEqual(run.wait(), 128 + number)
            self.assertIn(b"--resume c.ckpt", run.stderr.read())
            self.assertEqual(set(self.saved("p.safetensors")), {"w", "head", "mean", "var"})
            self.assert_resumes_to_the_same_bits(self.epochs_in_checkpoint() + 2, "--batch-size=2")

    def test_a_signal_saves_a_run_whose_output_is_not_read(self):
        run = self.start(10**6, "--save=p.safetensors")
        run.stdout.readline()
        with open(f"/proc/{run.pid}/fd/1", "wb") as same_pipe:
            while select.select([], [same_pipe], [], 0)[1]:
                time.sleep(0.01)
        time.sleep(0.2)  # For the last page of the pipe to fill too.
        run.terminate()
        self.assertEqual(run.wait(timeout=30), 128 + signal.SIGTERM)
        self.assertEqual(set(self.saved("p.safetensors")), {"w", "head", "mean", "var"})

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
        self.assert_resumes_to_the_same_bits(self.epochs_in_checkpoint() + 2, "--batch-size=2", "--checkpoint-every=1")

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
                resumed = [] if any("--resume" in flag for flag in flags) else ["--resume=c.ckpt"]
                common = ("--epochs=2", "--checkpoint=c.ckpt", *resumed)
                self.assertIn(message, self.error(graph, *self.data, *common, *flags))
                self.assertEqual(self.bytes("c.ckpt"), before)
        done = self.gradc("train", "g.json", *self.data, "--device=cpu", "--epochs=2", "--resume=c.ckpt", "--lr=0.5")
        self.assertIn("--lr was not given, and is now 0.5", done.stderr)

    def test_other_data_is_refused(self):
        held = [flag.replace("--input", "--validation") for flag in self.data]
        self.train("g.json", *self.data, *held, "--checkpoint=c.ckpt")
        other = self.npy("other.npy", [*self.labels[:-1], (self.labels[-1] + 1) % 3], code="q")
        for message, flags in {
            "training values of input 'labels' differ": [self.data[0], f"--input=labels={other}", *held],
            "validation values of input 'labels' differ": [*self.data, held[0], f"--validation=labels={other}"],
            "give it again with --validation": self.data,
        }.items():
            self.assertIn(message, self.error("g.json", *flags, "--epochs=2", "--resume=c.ckpt"))
        as_text = self.write("labels.csv", "".join(f"{label}\n" for label in self.labels))
        self.train("g.json", self.data[0], f"--input=labels={as_text}", *held, "--epochs=2", "--resume=c.ckpt")

    def test_settings_that_are_not_given_again_come_from_the_checkpoint(self):
        more = ("--batch-size=7", "--drop-last", "--betas=0.8,0.9", "--freeze=w", "--schedule=step", "--gamma=0.5")
        self.train("g.json", *self.data, *FLAGS, *more, "--epochs=4", "--save=whole.safetensors")
        self.train("g.json", *self.data, *FLAGS, *more, "--epochs=2", "--checkpoint=c.ckpt")
        resume = ("g.json", *self.data, "--resume=c.ckpt", "--save=p.safetensors")
        self.assertEqual(self.train(*resume), [])
        self.train(*resume, "--epochs=4")
        self.assertEqual(self.bytes("p.safetensors"), self.bytes("whole.safetensors"))
        lines = self.train(*resume, "--epochs=3", "--schedule=constant", "--unset=freeze")
        self.assertEqual(lines[0]["lr"], 0.01)
        self.assertNotEqual(self.saved("p.safetensors")["w"], self.saved("whole.safetensors")["w"])

    def test_a_checkpoint_of_version_1_gives_its_settings_and_its_steps(self):
        shutil.copytree(ROOT / "tests/release/028382e", self.folder, dirs_exist_ok=True)
        data = ("network.json", "--input=x=x.csv", "--input=labels=labels.csv", "--epochs=4")
        for name in ("adamw", "sgd"):
            self.train(*data, f"--resume={name}.checkpoint.safetensors", "--save=p.safetensors")
            self.gradc("compare", "p.safetensors", f"{name}.finished.safetensors")
        settings = ("--optimizer=sgd", "--lr=0.05", "--momentum=0.9", "--accumulate=2")
        self.train(*data[:-1], *settings, "--epochs=2", "--checkpoint=now.ckpt")
        for start in ("sgd.checkpoint.safetensors", "now.ckpt"):
            self.train(*data, f"--resume={start}", "--dampening=0.9", f"--save={start[:3]}.safetensors")
        self.gradc("compare", "sgd.safetensors", "now.safetensors")

    def test_a_new_run_does_not_replace_a_checkpoint(self):
        start = ("g.json", *self.data, "--checkpoint=c.safetensors")
        self.assertEqual(len(self.train(*start, "--epochs=2", "--auto-resume")), 2)
        before = self.bytes("c.safetensors")
        self.assertRegex(self.error(*start), "--resume .*--overwrite")
        self.assertIn("--overwrite", self.error(*start, "--params=c.safetensors"))
        self.assertIn("--overwrite", self.error("g.json", *self.data, "--save=c.safetensors"))
        self.assertEqual(self.bytes("c.safetensors"), before)
        self.assertEqual([line["epoch"] for line in self.train(*start, "--epochs=3", "--auto-resume")], [3])
        self.assertEqual([line["epoch"] for line in self.train(*start, "--overwrite")], [1])

    def test_an_interrupted_run_does_not_replace_a_finished_model(self):
        self.train("g.json", *self.data, "--save=p.safetensors")
        before = self.bytes("p.safetensors")
        run = self.start(10**6, "--save=p.safetensors")
        run.stdout.readline()
        run.send_signal(signal.SIGINT)
        self.assertIn(b"saved p.interrupted.safetensors", run.communicate()[1])
        self.assertEqual(self.bytes("p.safetensors"), before)
        self.assertEqual(set(self.saved("p.interrupted.safetensors")), {"w", "head", "mean", "var"})

    def test_it_saves_when_the_reader_of_its_output_ends(self):
        command = [GRADC, "train", "g.json", *self.data, "--device=cpu", "--epochs=1000000", "--save=p.safetensors"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
            run.stdout.readline()
            run.stdout.close()
            self.assertEqual(run.wait(), 3)
        self.assertEqual(set(self.saved("p.safetensors")), {"w", "head", "mean", "var"})

    def test_a_checkpoint_does_not_grow_with_the_epochs(self):
        flags = ("mean.json", f"--input=x={self.npy('v.npy', [1])}")
        self.train(*flags, "--epochs=1024", "--checkpoint=c.ckpt")
        size = len(self.bytes("c.ckpt"))
        self.train(*flags, "--epochs=1500", "--checkpoint=c.ckpt", "--resume=c.ckpt")
        self.assertLess(len(self.bytes("c.ckpt")), size)
        self.assertEqual(self.train(*flags, "--epochs=1501", "--resume=c.ckpt", "--plot=c.svg")[0]["epoch"], 1501)
