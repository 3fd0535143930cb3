"""Holds `gradc diff --against` to real models. scripts/check-against installs what this needs, and runs it.

Each case captures a PyTorch model's layers, with or without a planted fault, and diffs an export against them. A fault
must be named with its node and its cause. A clean model and its f16 forms must pass. The last cases rank the layers of
an int8 model, and print ONNX Runtime's own ranking beside gradc's.
"""

import argparse
import copy
import importlib.util
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import planted_faults as faults
import torch
import transformers
from huggingface_hub import snapshot_download
from onnxruntime import quantization
from onnxruntime.quantization import qdq_loss_debug
from onnxruntime.transformers.float16 import convert_float_to_float16
from safetensors.torch import save_file

ROOT = Path(__file__).parents[2]
SPOILT_LAYER = "/layer2/layer2.1/conv1/Conv_output_0"  # It is made hard to quantise.

Findings = dict[str, Any]
Case = tuple[str, Callable[[], tuple[bool, str]]]


def load_capture() -> Any:
    """It is plain Python, so the package need not be built."""
    spec = importlib.util.spec_from_file_location("capture", ROOT / "tools/python/src/gradc/capture.py")
    assert spec is not None and spec.loader is not None
    module = sys.modules["capture"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.capture


capture = load_capture()


@dataclass
class Subject:
    name: str
    load: Callable[[], tuple[Any, dict[str, Any]]]
    to_plant: list[faults.Fault]
    options: argparse.Namespace

    @cached_property
    def loaded(self) -> tuple[Any, dict[str, Any]]:
        return self.load()

    def file(self, suffix: str, make: Callable[[Path], Any]) -> Path:
        path: Path = self.options.folder / (self.name + suffix)
        if not path.exists():
            make(path)
        return path

    def onnx(self) -> Path:
        model, inputs = self.loaded
        names = {"input_names": list(inputs), "output_names": ["logits"]}
        arguments = tuple(inputs.values())
        return self.file(".onnx", lambda path: torch.onnx.export(model, arguments, path, **names, dynamo=False))

    def half_onnx(self) -> Path:
        return self.file(".f16.onnx", lambda path: onnx.save(convert_float_to_float16(onnx.load(self.onnx())), path))

    def gguf(self) -> Path:
        def convert(path: Path) -> None:
            source = snapshot_download(faults.SMOLLM, allow_patterns=["*.json", "*.txt", "model.safetensors"])
            script = self.options.converter / "convert_hf_to_gguf.py"
            command = [sys.executable, script, source, "--outtype", "f16", "--outfile", path]
            subprocess.run(command, check=True, capture_output=True)

        return self.file(".gguf", convert)

    def inputs(self) -> list[Any]:
        return ["--input", self.file(".inputs.safetensors", lambda path: save_file(self.loaded[1], path))]

    def captured(self, model: Any, dtype: Any = torch.float32, **settings: Any) -> Path:
        inputs = {name: x.to(dtype) if x.is_floating_point() else x for name, x in self.loaded[1].items()}
        model = model if dtype == torch.float32 else copy.deepcopy(model).to(dtype)
        path: Path = capture(model, inputs, self.options.folder / f"{self.name}.safetensors", **settings)
        return path

    def diff(self, model: Path, against: Path, *flags: Any) -> tuple[Findings, str]:
        command = [self.options.gradc, "diff", model, "--against", against, "--device", self.options.device, "--json"]
        began = time.monotonic()
        findings = json.loads(subprocess.run([*command, *flags], stdout=subprocess.PIPE, check=False).stdout)
        summary = f"{time.monotonic() - began:5.1f} s  "
        if "error" in findings:
            return {"passed": False, "fault": None}, summary + str(findings["error"])
        summary += f"{findings['matched']} of {findings['matched'] + len(findings['unmatched'])} matched  "
        if fault := findings["fault"]:
            return findings, summary + f"{fault['node']}: {fault['explanation'] or fault['detail']}"
        return findings, summary + f"worst own error {findings['ranking'][0]['own_error']:.1e}"

    def passes(self, model: Path, against: Path, *flags: Any) -> tuple[bool, str]:
        findings, summary = self.diff(model, against, *flags)
        return findings["passed"] and findings["covered_nodes"] == findings["nodes"], summary

    def finds(self, form: Callable[[], Path], fault: faults.Fault) -> tuple[bool, str]:
        values = self.captured(faults.planted(self.loaded[0], fault), functions=not self.options.modules_alone)
        findings, summary = self.diff(form(), values)
        found = findings["fault"]
        return bool(found and re.search(fault.node, found["node"]) and found["cause"] == fault.cause), summary

    def cases(self, label: str, form: Callable[[], Path]) -> Iterator[Case]:
        def clean(dtype: Any = torch.float32, **settings: Any) -> Callable[[], tuple[bool, str]]:
            return lambda: self.passes(form(), self.captured(self.loaded[0], dtype, **settings))

        def finding(fault: faults.Fault) -> Callable[[], tuple[bool, str]]:
            return lambda: self.finds(form, fault)

        yield f"{label} clean", clean()
        yield f"{label} clean, modules alone", clean(functions=False)
        yield f"{label} clean, PyTorch in f16", clean(torch.float16)
        yield f"{label} clean, PyTorch in bf16", clean(torch.bfloat16)
        for fault in self.to_plant:
            yield f"{label} fault: {fault.kind}", finding(fault)

    def export_cases(self) -> Iterator[Case]:
        def in_onnx_runtime() -> Path:
            path: Path = capture(self.onnx(), self.loaded[1], self.options.folder / f"{self.name}.safetensors")
            return path

        def with_gradients() -> tuple[bool, str]:
            values = self.captured(self.loaded[0], loss=lambda y: (y * torch.cos(y.detach())).mean())
            return self.passes(self.onnx(), values, "--grad")

        yield from self.cases(self.name, self.onnx)
        yield f"{self.name} clean, gradients", with_gradients
        yield f"{self.name} clean, ONNX Runtime", lambda: self.passes(self.onnx(), in_onnx_runtime())
        yield f"{self.name} clean, f16 export", lambda: self.passes(self.half_onnx(), self.captured(self.loaded[0]))
        yield f"{self.name} clean, f16 against f32", lambda: self.passes(self.half_onnx(), self.onnx(), *self.inputs())


class Pictures(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.batches = ({"image": faults.picture(seed).numpy()} for seed in range(count))

    def get_next(self) -> Any:
        return next(self.batches, None)


def with_outlier(source: Path, target: Path) -> None:
    """One large weight stretches a layer's scale, so that its other weights get few levels."""
    model = onnx.load(source)
    (conv,) = (node for node in model.graph.node if node.output[0] == SPOILT_LAYER)
    (stored,) = (tensor for tensor in model.graph.initializer if tensor.name == conv.input[1])
    weight = onnx.numpy_helper.to_array(stored).copy()
    weight[0, 0, 0, 0] = -8 * np.abs(weight).max()
    stored.CopyFrom(onnx.numpy_helper.from_array(weight, stored.name))
    onnx.save(model, target)


def debugger_rankings(subject: Subject, plain: Path, quantised: Path) -> str:
    """ONNX Runtime's three measures, as signal to noise in dB, from the worst on."""

    def activations(model: Path) -> Any:
        augmented = subject.options.folder / "augmented.onnx"
        qdq_loss_debug.modify_model_output_intermediate_tensors(model, augmented)
        return qdq_loss_debug.collect_activations(str(augmented), Pictures(1))

    matching = qdq_loss_debug.create_activation_matching(activations(quantised), activations(plain))
    errors = qdq_loss_debug.compute_activation_error(matching)
    weights = qdq_loss_debug.compute_weight_error(qdq_loss_debug.create_weight_matching(str(plain), str(quantised)))
    measures = {key: {name: of[key] for name, of in errors.items() if key in of} for key in ("qdq_err", "xmodel_err")}
    lines = []
    for key, ratios in (measures | {"weights": weights}).items():
        ranked = sorted(ratios, key=ratios.__getitem__)
        lines += [f"    ONNX Runtime {key:10} {ratios[name]:5.1f} dB  {name}" for name in ranked[:3]]
    return "\n".join(lines)


def quantised_cases(resnet: Subject) -> Iterator[Case]:
    def ranks(suffix: str, plain: Path, costliest: str) -> tuple[bool, str]:
        quantised = resnet.file(suffix, lambda path: quantization.quantize_static(plain, path, Pictures(4)))
        findings, summary = resnet.diff(quantised, plain, *resnet.inputs())
        for row in findings.get("ranking", [])[:3]:
            summary += f"\n    gradc own {row['own_error']:.3f}, total {row['total_error']:.3f}  {row['against']}"
        fault = findings["fault"]
        is_right = bool(fault and fault["kind"] == "quantisation" and costliest in findings["ranking"][0]["against"])
        return is_right, f"{summary}\n{debugger_rankings(resnet, plain, quantised)}"

    def spoilt() -> Path:
        return resnet.file(".outlier.onnx", lambda path: with_outlier(resnet.onnx(), path))

    yield "resnet int8", lambda: ranks(".int8.onnx", resnet.onnx(), "")
    yield "resnet int8, with an outlier", lambda: ranks(".outlier.int8.onnx", spoilt(), SPOILT_LAYER)


def all_cases(options: argparse.Namespace) -> Iterator[Case]:
    resnet = Subject("resnet", faults.resnet, faults.RESNET_FAULTS, options)
    yield from resnet.export_cases()
    yield from Subject("minilm", faults.minilm, faults.MINILM_FAULTS, options).export_cases()
    smollm = Subject("smollm", faults.smollm, faults.SMOLLM_FAULTS, options)
    yield from smollm.export_cases()
    yield from smollm.cases("smollm.gguf", smollm.gguf)
    yield "smollm.gguf clean, against ONNX", lambda: smollm.passes(smollm.gguf(), smollm.onnx(), *smollm.inputs())
    yield from quantised_cases(resnet)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gradc", type=Path, default=ROOT / "build" / "gradc")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", action="append", help="a regular expression for the cases; may be given again")
    parser.add_argument("--modules-alone", action="store_true", help="capture no torch function, and so fewer values")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "against", help="keeps the exported models")
    parser.add_argument("--converter", type=Path, help="llama.cpp's source")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options.folder.mkdir(parents=True, exist_ok=True)
    outcomes = []
    for name, run in all_cases(options):
        if any(re.search(pattern, name) for pattern in options.only or [""]):
            is_right, summary = run()
            outcomes.append(is_right)
            print(f"{'ok    ' if is_right else 'FAILED'} {name:38} {summary}", flush=True)
    print(f"{sum(outcomes)} passed, {outcomes.count(False)} failed")
    return 0 if outcomes and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
