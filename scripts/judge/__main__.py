"""Hold gradc to ONNX Runtime, and its gradients to PyTorch, on generated ONNX models.

scripts/check-onnx --count 2000 --device cpu --device vulkan
scripts/check-onnx --seed 417 --count 1 --save found    # One model again, as a case for `gradc test`.
"""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path

import torch

from .families import FAMILIES
from .generate import family_of
from .runtimes import Gradc
from .trial import FAILURES, OUTCOMES, Trial

ROOT = Path(__file__).resolve().parents[2]


def parse_options() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("scripts/check-onnx", description=__doc__, formatter_class=formatter)
    names = [family.__name__ for family in FAMILIES]
    parser.add_argument("--gradc", type=Path, default=ROOT / "build/gradc")
    parser.add_argument("--device", action="append", help="may be given again (default: cpu)")
    parser.add_argument("--seed", type=int, default=0, help="of the first model; the others follow it")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds (default: 1000)")
    parser.add_argument("--family", action="append", choices=names, metavar="NAME", help="only the seeds of this kind")
    parser.add_argument("--save", type=Path, metavar="DIR", help="keep each model that is not right, or the only one")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # Of the NaN and overflow that the models are made to hold.
    runners = [Gradc(options.gradc, device) for device in options.device or ["cpu"]]
    outcomes: dict[str, Counter[str]] = {gradc.device: Counter() for gradc in runners}
    judges: Counter[str] = Counter()
    with_gradients = 0
    for seed in range(options.seed, options.seed + options.count):
        if options.family and family_of(seed) not in options.family:
            continue
        trial = Trial(seed)
        judges[trial.judge] += 1
        with_gradients += trial.draft.loss is not None
        for gradc in runners:
            verdict = trial.verdict_on(gradc)
            outcomes[gradc.device][verdict.outcome] += 1
            is_right = verdict.outcome.startswith("right")
            if not is_right:
                print(f"{verdict.outcome} on {gradc.device}: {trial}: {verdict.detail}", flush=True)
            if options.save and (not is_right or options.count == 1):
                trial.save(options.save / f"{family_of(seed)}_{seed}", gradc)

    print(f"{judges.total()} models, {with_gradients} of them with gradients from PyTorch. Outputs were judged:")
    for judge, count in judges.most_common():
        print(f"{count:8} by {judge}")
    for device, counts in outcomes.items():
        print(f"{device}: " + ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES))
    # A device that is not there refuses everything, which is no pass.
    is_sound = (
        2 * counts["right"] > counts.total() and not any(map(counts.get, FAILURES)) for counts in outcomes.values()
    )
    return 0 if all(is_sound) else 1


if __name__ == "__main__":
    sys.exit(main())
