"""Saves what a release writes, for release_test.py to hold every later one to. A pinned folder is never edited.

usage: python3 tests/release/pin.py GRADC_OF_THE_RELEASE COMMIT
"""

import json
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "onnx"))
from protos import integers, model, node, noise, port, tensor  # noqa: E402

# Blocks, state and dropout, so that a checkpoint holds every kind of tensor.
NETWORK = {
    "version": 1,
    "dims": {"batch": 8},
    "blocks": {
        "dense": {
            "args": ["x"],
            "dims": {"from": 1, "to": 1},
            "params": {"w": {"shape": ["from", "to"], "xavier_normal": 1}, "b": {"shape": ["to"], "data": 0.1}},
            "nodes": {"product": {"op": "matmul", "args": ["x", "w"]}, "y": {"op": "add", "args": ["product", "b"]}},
            "outputs": ["y"],
        }
    },
    "inputs": {
        "x": {"shape": ["batch", 3], "normal": [0, 1]},
        "labels": {"dtype": "i64", "shape": ["batch"], "uniform": [0, 2]},
    },
    "state": {
        "mean": {"shape": [40], "data": 0, "next": "next_mean"},
        "var": {"shape": [40], "data": 1, "next": "next_var"},
    },
    "nodes": {
        "first": {"block": "dense", "args": ["x"], "dims": {"from": 3, "to": 40}},
        "bent": {"op": "tanh", "args": ["first"]},
        "norm": {"op": "batch_norm", "args": ["bent", "mean", "var"], "results": ["next_mean", "next_var"]},
        "hidden": {"op": "dropout", "args": ["norm"], "p": 0.25},
        "logits": {"block": "dense", "args": ["hidden"], "dims": {"from": 40, "to": 2}},
        "loss": {"op": "cross_entropy", "args": ["logits", "labels"]},
    },
    "outputs": ["logits", "loss"],
    "loss": "loss",
}
# Native ops, onnx.* ops with settings inlined, and a recognised attention.
IMPORTED = model(
    [
        node("Conv", "image w", "conv", auto_pad="SAME_UPPER"),
        node("BatchNormalization", "conv scale shift mean var", "norm"),
        node("HardSwish", "norm", "bent"),
        node("Resize", "bent - scales", "large", mode="linear"),
        node("Pad", "large pads", "padded", mode="reflect"),
        node("MaxPool", "padded", "pooled", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
        node("Reshape", "pooled rows", "tokens"),
        node("Transpose", "tokens", "keys", perm=[0, 2, 1]),
        node("MatMul", "tokens keys", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights tokens", "mixed"),
        node("Slice", "mixed starts ends axes", "part"),
        node("LSTM", "part lstm_w lstm_r", "steps", hidden_size=2),
        node("Flatten", "steps", "flat"),
        node("TopK", "flat k", "y order"),
    ],
    [port("image", ["batch", 2, 4, 4])],
    stored=[
        *(noise(name, [3], low=0.5) for name in ("scale", "shift", "mean", "var")),
        *(noise("w", [3, 2, 2, 2]), noise("lstm_w", [1, 8, 4]), noise("lstm_r", [1, 8, 2])),
        *(tensor("scales", [4], [1, 1, 2, 2]), integers("pads", 0, 0, 1, 0, 0, 0, 0, 1), integers("rows", 0, 3, -1)),
        *(integers("starts", 0, 1), integers("ends", 2, 5), integers("axes", 1, 2), integers("k", 3)),
    ],
)
DATA = "network.json --input x=x.csv --input labels=labels.csv --device cpu --batch-size 8"
TRAINING = {
    "adamw": f"train {DATA} --optimizer adamw --lr 0.01 --validation-split 0.25 --seed 3",
    "sgd": f"train {DATA} --optimizer sgd --lr 0.05 --momentum 0.9 --accumulate 2",
}
# What these print as JSON is kept, for its keys.
REPORTS = {
    "run": "run network.json --grad --device cpu",
    "plan": "plan network.json --grad --device cpu",
    "bench": "bench network.json --device cpu --seconds 0.01 --kernels",
    "diff": "diff network.json --grad --devices ref,cpu",
    "gradcheck": "gradcheck network.json",
    "fuzz": "fuzz --count 2 --device cpu",
    "shrink": "shrink broken.json --check-finite --devices ref,cpu --out small.json",
    "test": "test network_case.json --device cpu",
    "compare": "compare results.safetensors results",
    "import": "import model.onnx --out again.json",
    "train": f"{TRAINING['adamw']} --epochs 1",
    "predict": f"predict {DATA} --params adamw.params.safetensors",
    "devices": "devices",
    "ops": "ops",
    "error": "run missing.json",
}
BROKEN = {
    "inputs": {"x": {"data": [1, -1]}},
    "nodes": {"twice": {"op": "mul", "args": ["x", 2]}, "y": {"op": "log", "args": ["twice"]}},
    "outputs": ["y"],
}


def main(program, commit):
    folder = HERE / commit
    (folder / "reports").mkdir(parents=True)

    def gradc(command, check=True):
        return subprocess.run([program, *shlex.split(command)], cwd=folder, check=check, stdout=subprocess.PIPE)

    def write(name, contents):
        (folder / name).write_text(json.dumps(contents, indent=1) + "\n")

    shutil.copytree(HERE.parents[1] / "docs/embedding", folder / "embedding", dirs_exist_ok=True)
    draws = random.Random(0)
    rows = [[round(draws.gauss(0, 1), 3) for _ in range(3)] for _ in range(32)]
    (folder / "x.csv").write_text("age,dose,weight\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    (folder / "labels.csv").write_text("label\n" + "".join(f"{int(a > b)}\n" for a, b, _ in rows))
    write("network.json", NETWORK)
    write("broken.json", BROKEN)
    write("commands.json", {"training": TRAINING, "reports": REPORTS})

    for name, training in TRAINING.items():
        gradc(f"{training} --epochs 2 --checkpoint {name}.checkpoint.safetensors --save {name}.params.safetensors")
        gradc(f"{training} --epochs 4 --save {name}.finished.safetensors")
    gradc(f"{TRAINING['adamw']} --epochs 2 --save adamw.params.npz")
    for out in ("results.safetensors", "results.npz", "results"):
        gradc(f"run network.json --params adamw.params.safetensors --grad --device cpu --out {out}")

    steps = [{"grad": True, "outputs": ["hidden", "loss"]}, {"update": {"optimizer": "adam", "lr": 0.01}}, {}]
    write("network_case.json", NETWORK | {"steps": steps})
    (folder / "model.onnx").write_bytes(IMPORTED)
    gradc("import model.onnx --out imported.json")
    text = (folder / "imported.json").read_text().rstrip().removesuffix("}").rstrip()
    step = {"set": {"image": {"shape": [2, 2, 4, 4], "normal": [0, 1]}}}
    (folder / "imported.json").write_text(f'{text},\n  "steps": [{json.dumps(step)}]\n}}\n')
    gradc("test network_case.json imported.json --update")

    for name, command in REPORTS.items():
        printed = gradc(f"{command} --json", check=False).stdout
        lines = [keys_of(json.loads(line)) for line in printed.splitlines()]
        write(f"reports/{name}.json", sorted(set().union(*lines)))
    (folder / "baseline.json").write_bytes(gradc(f"{REPORTS['bench']} --json").stdout)
    (folder / "small.json").rename(folder / "shrunk.json")
    for scratch in ("again.json", "again.safetensors"):
        (folder / scratch).unlink()


def keys_of(value, path=""):
    """Each path to a value, with its JSON type. The elements of a list share one path."""
    if isinstance(value, dict):
        return {f"{path}: object"}.union(*(keys_of(member, f"{path}/{key}") for key, member in value.items()))
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(keys_of(element, f"{path}/*") for element in value))
    kind = {bool: "bool", int: "number", float: "number", str: "text"}.get(type(value))
    return {f"{path}: {kind}"} if kind else set()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
