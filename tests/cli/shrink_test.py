"""What shrink keeps: its best case when it is stopped, and no more of the user's data than the fault needs."""

import json
import random
import shlex
import signal
import subprocess
import time
import unittest

from fault_test import chain, node
from harness import GRADC, CommandTest

AGAINST_REF = ["--devices", "ref,cpu"]
OVERFLOWS = {"p": node("add", "x", "w"), "e": node("pow", "p", 20), "y": node("log", "e")}


def secrets(count, seed):
    dice = random.Random(seed)
    return [dice.randrange(101, 999) + 0.125 for _ in range(count)]


class FlagsTest(CommandTest):
    def test_the_suggested_command_keeps_the_budget_for_memory(self):
        graph = self.write("g.json", {"inputs": {"x": [100]}, "nodes": {"y": "log(exp(x))"}, "outputs": ["y"]})
        printed = self.gradc("shrink", graph, *AGAINST_REF, "--memory", "1.5", "--out", "s.json").stdout
        self.assertIn("gradc diff s.json --devices ref,cpu --graph-steps --memory 1.5\n", printed)


class PrivacyTest(CommandTest):
    def shrink(self, nodes, x, *flags):
        """Returns the summary, and the numbers of x and of the weights that are in the small graph."""
        weights = secrets(len(x), seed=1)
        for name, values in [("x.csv", x), ("w.csv", weights)]:
            self.write(name, "".join(f"{value}\n" for value in values))
        graph = {
            "inputs": {"x": {"shape": [len(x)]}},
            "params": {"w": {"shape": [len(x)], "file": "w.csv"}},
            "nodes": nodes,
            "outputs": ["y"],
        }
        flags = [*AGAINST_REF, "--input", "x=x.csv", "--out", "s.json", *flags]
        summary = self.json("shrink", self.write("g.json", graph), *flags)
        self.gradc("diff", "s.json", *AGAINST_REF, "--graph-steps", status=1)
        text = (self.folder / "s.json").read_text()
        return summary, {value for value in x + weights if str(value) in text}

    def test_seeded_values_stand_in_for_data_and_weights(self):
        x = secrets(20, seed=0)
        steps = self.write("s.jsonl", json.dumps({"set": {"x": x}}) + "\n")
        for flags in [[], ["--seed", 3], ["--seconds", 1e-9], ["--steps", steps]]:
            summary, kept = self.shrink(OVERFLOWS, x, *flags)
            self.assertEqual((summary["with_data"], kept), ([], set()))

    def test_only_the_element_that_the_fault_needs_is_kept(self):
        x = secrets(20, seed=0)
        graph = {"inputs": {"x": {"data": x}}, "nodes": {"y": node("neg", "x")}, "outputs": ["y"]}
        # This check fails only while that value is there, in a tensor that has not been cut.
        command = f"grep -qF '[20]' {{}} && grep -qF {x[13]} {{}} && exit 1; exit 0"
        summary = self.json("shrink", self.write("g.json", graph), "--command", command, "--out", "s.json")
        kept = json.loads((self.folder / "s.json").read_text())["inputs"]["x"]["data"]
        self.assertEqual((summary["with_data"], set(kept) & set(x)), (["x"], {x[13]}))

    def test_the_file_is_no_more_readable_than_its_sources(self):
        for private in ["x.csv", "w.csv", "g.json"]:
            self.shrink(OVERFLOWS, secrets(4, seed=0))
            (self.folder / "s.json").chmod(0o644)
            (self.folder / private).chmod(0o600)
            self.shrink(OVERFLOWS, secrets(4, seed=0))
            self.assertEqual((self.folder / "s.json").stat().st_mode & 0o077, 0)
            (self.folder / private).chmod(0o644)


class InterruptTest(CommandTest):
    def start(self, *flags):
        """With a check that hangs on the first graph that is smaller than one that it has failed."""
        script = f"""
            if [ -e shrank ]; then touch hung; sleep 600; fi
            {shlex.quote(GRADC)} run "$1" --device cpu --check-finite && exit
            grep -q n39 "$1" || touch shrank
            exit 1"""
        graph = self.write("g.json", chain())
        command = [GRADC, "shrink", graph, "--command", f"sh {self.write('check.sh', script)}", "--out", "s.json"]
        process = subprocess.Popen([*command, *flags], cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.addCleanup(process.terminate)
        return process

    def assert_kept(self):
        self.assertLess(len(json.loads((self.folder / "s.json").read_text())["nodes"]), 40)
        self.gradc("run", "s.json", "--device", "cpu", "--check-finite", status=1)

    def test_ctrl_c_keeps_the_best_so_far(self):
        process = self.start()
        while not (self.folder / "hung").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
        printed, _ = process.communicate(timeout=30)
        self.assertEqual(process.returncode, 130)
        self.assertIn(b"nodes still fail", printed)
        self.assert_kept()

    def test_the_time_limit_ends_a_check_that_hangs(self):
        process = self.start("--seconds", "3")
        process.communicate(timeout=30)
        self.assertEqual(process.returncode, 0)
        self.gradc("run", "s.json", "--device", "cpu", "--check-finite", status=1)


if __name__ == "__main__":
    unittest.main()
