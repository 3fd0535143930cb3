"""One seed's model, the answer that it should give, and the verdict on gradc's."""

import json
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from .comparison import as_gradc_would_give, difference
from .disputes import dispute_over
from .dtypes import GRADC_NAMES
from .generate import family_of, generate
from .packing import package
from .replay import Results, replay, rounding_reach
from .runtimes import Crash, Gradc, NoAnswer, Refusal, run_onnx_runtime, write_model

RUNTIME, NO_KERNEL = "ONNX Runtime", "a closed form, as ONNX Runtime does not run them"

FAILURES = ("wrong", "crashed")
OUTCOMES = ("right", "right but for rounding", "refused", "refused by both", *FAILURES)


@dataclass
class Verdict:
    outcome: str  # One of OUTCOMES.
    detail: str = ""


class Trial:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.draft = generate(seed)
        self.package = package(self.draft)
        self.closed_form = (
            replay(self.draft) if self.draft.loss else {y.name: y.data.numpy() for y in self.draft.outputs}
        )
        self.wanted, self.judge = self.closed_form, NO_KERNEL
        try:
            answer = self.closed_form | run_onnx_runtime(self.draft, self.package)
        except NoAnswer:
            return
        dispute = dispute_over(self.draft)
        if dispute and difference(self.draft, as_gradc_would_give(self.draft, self.closed_form), answer):
            self.judge = f"a closed form, in the dispute '{dispute}'"
        else:
            self.wanted, self.judge = answer, RUNTIME

    def __str__(self) -> str:
        ops = " ".join(dict.fromkeys(node.op for node in self.draft.nodes))
        kind = f"{family_of(self.seed)}, {GRADC_NAMES[self.draft.dtype]}, opset {self.draft.opset}"
        return f"seed {self.seed} ({kind}: {ops})"

    @cached_property
    def reach(self) -> Results:
        return rounding_reach(self.draft)

    def weigh(self, got: Results) -> Verdict:
        if not difference(self.draft, got, self.wanted):
            return Verdict("right")
        detail = difference(self.draft, got, self.wanted, self.reach)
        if not detail:
            return Verdict("right but for rounding")
        if self.judge == RUNTIME and not difference(self.draft, got, self.closed_form, self.reach):
            return Verdict("wrong", f"{detail}, though the closed form sides with gradc")
        return Verdict("wrong", detail + ("" if self.judge == RUNTIME else ", by the closed form"))

    def verdict_on(self, gradc: Gradc) -> Verdict:
        with tempfile.TemporaryDirectory() as folder:
            try:
                return self.weigh(gradc.run(self.draft, self.package, Path(folder)))
            except Refusal as refusal:
                outcome = "refused by both" if self.judge == NO_KERNEL else "refused"
                return Verdict(outcome, str(refusal).replace(f"{folder}/", ""))
            except Crash as crash:
                return Verdict("crashed", str(crash).replace(f"{folder}/", ""))

    def save(self, folder: Path, gradc: Gradc) -> None:
        """As cases for `gradc test`: an ONNX test folder, and graph.json if there are gradients."""
        files = write_model(self.package, folder)
        wanted = as_gradc_would_give(self.draft, self.wanted)
        for i, y in enumerate(self.draft.outputs):
            tensor = numpy_helper.from_array(wanted[y.name], y.name)
            (folder / f"test_data_set_0/output_{i}.pb").write_bytes(tensor.SerializeToString())
        if not self.draft.loss or self.verdict_on(gradc).outcome.startswith(("refused", "crashed")):
            return
        gradients = {x.name: wanted[f"grad.{x.name}"].astype(np.float64) for x in self.draft.params()}
        step = {
            "set": {name: {"file": str(file.relative_to(folder))} for name, file in files.items()},
            "grad": True,
            "expect": {
                "gradients": {name: data.tolist() for name, data in gradients.items() if np.isfinite(data).all()}
            },
        }
        for stale in folder.glob("graph.*"):
            stale.unlink()
        graph = gradc.import_with_loss(folder, self.draft.loss.name)
        graph.write_text(json.dumps(json.loads(graph.read_text()) | {"steps": [step]}))
