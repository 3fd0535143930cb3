"""The outside judge can fail, and covers what it claims. Run with scripts/pinned-python."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "scripts"))

from judge.comparison import TOLERANCES, as_gradc_would_give, precisions  # noqa: E402
from judge.disputes import DISPUTES  # noqa: E402
from judge.dtypes import FLOATS  # noqa: E402
from judge.generate import generate  # noqa: E402
from judge.runtimes import Gradc  # noqa: E402
from judge.trial import Trial  # noqa: E402

GRADC = Path(os.environ.get("GRADC", ROOT / "build/gradc"))


def with_fault(trial, spoil):
    """The right results, with the last finite element of the last one spoilt. None if there is no such element."""
    results = as_gradc_would_give(trial.draft, trial.wanted)
    name, (dtype, precision) = list(precisions(trial.draft).items())[-1]
    values = results[name].astype(np.float64).reshape(-1)
    ordinary = np.flatnonzero(abs(values) < 100)
    if dtype not in FLOATS or not ordinary.size:
        return None
    size = max(1, abs(values[ordinary]).max()) * TOLERANCES[precision or dtype]
    values[ordinary[-1]] = spoil(values[ordinary[-1]], size)
    return results | {name: values.reshape(results[name].shape).astype(results[name].dtype)}


class JudgeTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        warnings.simplefilter("ignore")
        cls.trials = [Trial(seed) for seed in range(300)]

    def setUp(self):
        warnings.simplefilter("ignore")
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def share_caught(self, spoil):
        faulty = [(trial, got) for trial in self.trials if (got := with_fault(trial, spoil))]
        self.assertGreater(len(faulty), 200)
        return np.mean([trial.weigh(got).outcome == "wrong" for trial, got in faulty])

    def test_right_results_pass(self):
        for trial in self.trials:
            self.assertEqual(trial.weigh(as_gradc_would_give(trial.draft, trial.wanted)).outcome, "right", str(trial))

    def test_one_element_off_by_ten_tolerances_is_wrong(self):
        self.assertGreater(self.share_caught(lambda value, tolerance: value + 10 * tolerance), 0.97)

    def test_one_nan_is_wrong(self):
        self.assertGreater(self.share_caught(lambda *_: np.nan), 0.98)

    def test_another_shape_or_a_missing_result_is_wrong(self):
        for trial in self.trials[:30]:
            results = as_gradc_would_give(trial.draft, trial.wanted)
            self.assertEqual(trial.weigh({name: x[None] for name, x in results.items()}).outcome, "wrong")
            results.popitem()
            self.assertEqual(trial.weigh(results).outcome, "wrong")

    def test_a_crash_or_refusing_everything_fails_the_run(self):
        for status, word in ((3, "crashed"), (2, "refused")):
            program = self.folder / "program"
            program.write_text(f"#!/bin/sh\nexit {status}\n")
            program.chmod(0o755)
            command = [ROOT / "scripts/check-onnx", "--gradc", program, "--count", "3"]
            done = subprocess.run(command, capture_output=True, text=True)
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stdout, f"(?m)^{word}.* on cpu: seed 0 ")

    def test_a_seed_gives_one_model(self):
        for trial in self.trials[:50]:
            self.assertEqual(Trial(trial.seed).package.model, trial.package.model)

    def test_a_saved_model_is_a_case_with_its_gradients(self):
        trial = next(trial for trial in self.trials if trial.draft.loss and "Conv" in str(trial))
        trial.save(self.folder, Gradc(GRADC, "cpu"))
        command = [GRADC, "test", self.folder, "--device", "cpu", "--rtol", "0.03", "--atol", "0.03"]
        self.assertIn("2 passed, 0 failed", subprocess.run(command, capture_output=True, text=True).stdout)

    def test_most_operators_are_generated(self):
        listing = subprocess.run([GRADC, "ops", "--onnx"], capture_output=True, text=True).stdout
        supported = set(re.findall(r"(?m)^\s*((?:\w+\.)*[A-Z]\w+)\s", listing))
        generated = {node.op for seed in range(3000) for node in generate(seed).nodes} | {"Constant", "If"}
        supported = {op for op in supported if not re.match("Random|Bernoulli|Multinomial", op)}  # No two draw alike.
        self.assertGreater(len(supported), 150)
        self.assertLess(len(supported - generated), len(supported) // 10, supported - generated)

    def test_the_manual_lists_each_dispute(self):
        listed = re.findall(r"(?m)^\| \*(.+?)\* \|", (ROOT / "docs/outside-checks.md").read_text())
        self.assertCountEqual(listed, [dispute.name for dispute in DISPUTES])


if __name__ == "__main__":
    unittest.main()
