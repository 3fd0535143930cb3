"""From a seed to a draft."""

from .dice import Dice
from .draft import Draft, Unfit
from .families import FAMILIES

TRIES = 50
GRADIENT_SHARE = 0.3


def family_of(seed: int) -> str:
    return Dice(seed).choices(list(FAMILIES), list(FAMILIES.values()))[0].__name__


def generate(seed: int) -> Draft:
    dice = Dice(seed)
    family = dice.choices(list(FAMILIES), list(FAMILIES.values()))[0]
    wants_gradients = dice.chance(GRADIENT_SHARE)
    for attempt in range(4 * TRIES):
        draft = Draft(dice, wants_gradients and attempt < TRIES)  # Some families have nothing to differentiate.
        dice.palette = dice.choice(["plain", "ties"] + ["special"] * (not draft.wants_gradients))
        try:
            draft.outputs = family(draft)
            if draft.wants_gradients:
                draft.add_loss()
        except Unfit:
            continue
        if draft.outputs:
            return draft
    raise RuntimeError(f"seed {seed}: {family.__name__} made no valid model")
