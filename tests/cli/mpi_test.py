"""train --mpi, under Open MPI's mpirun. A run's files must be those of the same command in one plain process."""

import copy
import json
import os
import shutil
import signal
import subprocess
import time
import unittest
import zlib
from pathlib import Path

from harness import GRADC, ROOT, shell_blocks
from training_harness import CLASSIFIER, MEAN, TrainingTest

# Naming the transports keeps the job off the network, and spares a search for fabrics.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
MPIRUN += ["--mca", "btl", "self,vader", "--mca", "odls_base_sigkill_timeout", "0"]
SHAPE = ["--batch-size=4", "--accumulate=5"]  # 50 rows end in a short step, and that in a short batch.


def changed(graph, **sections):
    graph = copy.deepcopy(graph)
    for name, entries in sections.items():
        graph[name] = graph.get(name, {}) | entries
    return graph


class WithoutMpi(TrainingTest):
    def test_says_what_is_missing(self):
        self.write("libmpi.so.40", "")
        broken = {"LD_LIBRARY_PATH": str(self.folder)}
        self.assertRegex(self.error("g.json", *self.data, "--mpi", status=3, env=broken), "libmpi.so.40.*openmpi-bin")
        self.assertEqual(len(self.train("g.json", *self.data, *SHAPE, env=broken)), 1)


@unittest.skipUnless(shutil.which("mpirun"), "Open MPI is not installed")
class UnderMpi(TrainingTest):
    def command(self, *each):
        """One process for each list of arguments."""
        words = []
        for args in each:
            words += [":", "-n", "1", GRADC, "train", "--mpi", "--json", "--threads=1", *args]
            words += [] if any(arg.startswith("--device") for arg in args) else ["--device=cpu"]
        return MPIRUN + words[1:]

    def mpirun(self, *each, status=0):
        done = subprocess.run(self.command(*each), cwd=self.folder, capture_output=True, text=True, timeout=120)
        self.assertEqual(done.returncode, status, done.stderr)
        self.notes = done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def failure(self, *each, status=2):
        (line,) = self.mpirun(*each, status=status)
        self.assertEqual(self.notes.count("gradc: error:"), 1)
        return line["error"]

    def check_same(self, graph, *args, processes=(2, 3), device="cpu"):
        def files(name):
            return [f"--save={name}.safetensors", f"--checkpoint={name}.run", "--overwrite"]

        def results(name, lines):
            kept = [
                {k: v for k, v in line.items() if k not in ("seconds", "rows_per_second", "stats")} for line in lines
            ]
            return kept, [zlib.crc32(self.bytes(f"{name}.{kind}")) for kind in ("safetensors", "run")]

        alone = results("alone", self.train(graph, *args, *files("alone"), device=device))
        for count in processes:
            lines = self.mpirun(*count * [[graph, *args, *files(count), f"--device={device}"]])
            self.assertEqual(results(count, lines), alone, f"{count} processes")
        return lines

    def record(self, name):
        contents = self.bytes(name)
        header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
        return json.loads(header["__metadata__"]["gradc.checkpoint"])

    def test_statistics_dropout_clipping_validation_and_early_stopping(self):
        args = [*self.data, *SHAPE, "--clip-norm=0.5", "--lr=0.1", "--validation-split=0.16", "--epochs=9"]
        args += ["--patience=1", "--min-delta=0.2"]
        self.assertLess(len(self.check_same("g.json", *args, processes=(1, 2, 3, 6))), 9)
        self.assertIn("work for only 5 of the 6 processes", self.notes)
        for device in ("ref", "vulkan"):
            self.check_same("g.json", *args, processes=(3,), device=device)

    def test_the_manuals_example(self):
        (self.folder / "graphs").symlink_to(ROOT / "graphs")
        self.shell(f'mpirun() {{ command {" ".join(MPIRUN)} "$@"; }}\n' + shell_blocks("many-machines.md")[0])

    def test_gradient_is_that_of_all_rows(self):
        self.npy("x.npy", range(10))
        args = ["mean.json", "--input=x=x.npy", "--optimizer=sgd", "--lr=0.25", "--batch-size=3", "--accumulate=4"]
        self.mpirun(*3 * [[*args, "--save=p.safetensors"]])
        self.assertAlmostEqual(self.saved("p.safetensors")["w"][0], 0.25 * 2 * 4.5, places=6)

    def test_a_gpu_tiles_products_alike_wherever_the_data_lies(self):
        shapes = {"w": [256, 32], "a": [32, 4096], "b": [4096, 32]}
        params = {name: {"shape": shape, "normal": [0, 0.1]} for name, shape in shapes.items()}
        inputs = {"x": {"shape": [64, 256], "normal": [0, 1]}}
        nodes = {"loss": "mean(tanh((x @ w) @ (a @ b)) ** 2)"}  # `a @ b` does not wait for the rows to be taken.
        self.write("beside.json", {"inputs": inputs, "params": params, "nodes": nodes, "loss": "loss"})
        self.check_same("beside.json", "--batch-size=32", "--accumulate=2", processes=(2,), device="vulkan")

    def test_sums_drop_subnormals_as_a_gpu_may(self):
        self.write("sum.json", changed(MEAN, nodes={"loss": "sum(w * x)"}))
        self.npy("x.npy", [3 * 2.0**-126, -2.5 * 2.0**-126, 2.0**-126, 2.0**-127])
        args = ["--input=x=x.npy", "--optimizer=sgd", "--lr=1", "--batch-size=1", "--accumulate=4", "--no-shuffle"]
        self.check_same("sum.json", *args, processes=(2,))
        self.assertEqual(self.saved("2.safetensors")["w"], [-(2.0**-126)])

    def test_overflows_and_ignored_labels(self):
        self.npy("labels.npy", 20 * [-100] + self.labels[20:], code="q")
        self.write("g.json", changed(CLASSIFIER, nodes={"loss": "1000 * cross_entropy(logits, labels)"}))
        self.check_same("g.json", *self.data, *SHAPE, "--matmul-precision=f16", "--no-shuffle", "--epochs=2")
        self.assertLess(self.record("3.run")["progress"]["loss_scale"], 1024)

    def test_state_of_params_and_counts_and_draws_in_validation(self):
        state = {name: {"shape": [], "data": 0, "next": f"next_{name}"} for name in ("smooth", "calls", "seen")}
        nodes = {"next_smooth": "0.9 * smooth + 0.1 * w", "next_calls": "calls + 1", "next_seen": "max(x) - seen / 3"}
        nodes["error"] = "w - x + random_normal(shape=[batch])"
        self.write("noisy.json", changed(MEAN, state=state, nodes=nodes))
        self.npy("x.npy", self.x[:70])
        self.check_same(
            "noisy.json", "--input=x=x.npy", *SHAPE, "--validation-split=0.28", "--epochs=2", processes=(3,)
        )
        self.assertNotIn("take turns", self.notes)
        self.assertEqual(self.saved("3.safetensors")["calls"], [2 * 13])

    def test_state_that_the_loss_reads(self):
        carried = {"level": {"shape": [], "data": 0, "next": "average"}}
        self.write("carry.json", changed(MEAN, state=carried, nodes={"error": "w - x + level"}))
        self.npy("x.npy", self.x[:50])
        self.check_same("carry.json", "--input=x=x.npy", *SHAPE, processes=(3,))
        self.assertRegex(self.notes, "take turns.*'level'")

    def test_gradients_leave_during_the_backward_pass_and_rows_are_shared(self):
        wide = {name: {"shape": [160, 160], "xavier_uniform": 1} for name in "abc"}
        nodes = {"loss": "mean(square(linear(tanh(linear(tanh(linear(x, a)), b)), c)))"}
        inputs = {"x": {"shape": [8, 160], "normal": [0, 1]}}
        self.write("wide.json", {"inputs": inputs, "params": wide, "nodes": nodes, "loss": "loss"})
        (line,) = self.check_same("wide.json", "--batch-size=4", "--accumulate=2", processes=(2,))
        # One batch, cut after each of its three buckets, and the update.
        self.assertEqual(line["stats"]["launches"], 5)

    def test_disagreement_is_refused(self):
        self.npy("other.npy", [*self.x[:-1], 7], (self.ROWS, 4))
        self.write("other.json", changed(CLASSIFIER, nodes={"d": "dropout(n, p=0.3)"}))
        self.write("zeros.json", changed(CLASSIFIER, params={"head": {"shape": [3, 6], "data": 0}}))
        usual = ["g.json", *self.data, "--checkpoint=run"]
        for subject, other in {
            "the graph": ["other.json", *usual[1:]],
            "the data of input 'x'": ["g.json", "--input=x=other.npy", *usual[2:]],
            "--lr": [*usual, "--lr=0.5"],
            "the first value of param 'head'": ["zeros.json", *usual[1:]],
            "the device": [*usual, "--device=ref"],
        }.items():
            self.assertRegex(self.failure(usual, usual, other), f"disagree on {subject}: process 0 .* process 2 ")
        gpu = [*usual, "--device=vulkan"]
        self.assertIn("disagree on the device", self.failure(gpu, [*gpu, "--limits=no-subgroups"]))
        self.assertFalse((self.folder / "run").exists())

    def test_error_in_one_process_ends_all(self):
        usual = ["g.json", *self.data, *SHAPE]
        self.assertRegex(self.failure(usual, ["absent.json", *usual[1:]]), "^process 1 on .*absent.json")
        self.npy("x.npy", [3e38 if row == 27 else 1 for row in range(50)])
        args = ["mean.json", "--input=x=x.npy", *SHAPE, "--no-shuffle"]
        alone = self.error(*args, status=1)
        self.assertIn("batch 7", alone)
        self.assertTrue(self.failure(args, args, args, status=1).endswith(alone))

    def test_launcher_that_open_mpi_does_not_know(self):
        alone = {"OMPI_MCA_btl": "self", "OMPI_MCA_pml": "ob1"}
        for count in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"):
            message = self.error("g.json", *self.data, "--mpi", env=alone | {count: "2"})
            self.assertRegex(message, "finds no other process.* /.*libmpi.so.40")
        within_slurm = {"OMPI_COMM_WORLD_SIZE": "1", "SLURM_STEP_NUM_TASKS": "4"}
        self.assertEqual(len(self.train("g.json", *self.data, "--mpi", env=alone | within_slurm)), 1)

    def stop_one_process(self, how, args):
        job = subprocess.Popen(
            self.command(args, args), cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        self.addCleanup(job.terminate)
        while not (self.folder / "run").exists():
            self.assertIsNone(job.poll())
            time.sleep(0.01)
        os.kill(int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()[-1]), how)
        job.communicate(timeout=60)
        self.assertEqual(job.returncode, 128 + how)

    def test_stopped_run_resumes_at_another_number(self):
        usual = ["g.json", *self.data, "--batch-size=2", "--accumulate=13"]
        for how in (signal.SIGINT, signal.SIGKILL):
            (self.folder / "run").unlink(missing_ok=True)
            self.stop_one_process(how, [*usual, "--epochs=1000000", "--checkpoint=run", "--checkpoint-every=1"])
            epochs = f"--epochs={sum(part['count'] for part in self.record('run')['history']) + 2}"
            self.mpirun(*3 * [[*usual, "--resume=run", epochs, "--save=three.safetensors"]])
            self.train(*usual, "--resume=run", epochs, "--save=one.safetensors")
            self.train(*usual, epochs, "--save=unbroken.safetensors")
            for name in ("three", "one"):
                self.assertEqual(self.bytes(f"{name}.safetensors"), self.bytes("unbroken.safetensors"))
