"""Determinants and Fourier transforms."""

from ..draft import Draft
from ..dtypes import F32, I64
from ..node import Value


def determinant(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("Det", among=(F32,))
    size = d.randint(1, 3)
    return [g.op("Det", g.tensor([d.randint(1, 4), size, size], palette="plain"))]


def fourier(g: Draft) -> list[Value]:
    """Of powers of two, since ONNX Runtime loses digits at other lengths."""
    d = g.dice
    g.aim("DFT", since=17, among=(F32,))
    x = g.tensor([d.randint(1, 3), d.choice([2, 4, 16]), d.choice([1, 2])], palette="plain")
    is_real = x.shape[-1] == 1
    return [g.op("DFT", x, result=None, onesided=int(is_real and d.chance()), inverse=int(not is_real and d.chance()))]


def short_time_fourier(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("STFT", since=17, among=(F32,))
    signal = g.tensor([d.randint(1, 2), d.randint(8, 30), 1], palette="plain")
    window = g.tensor([d.choice([4, 8])], palette="plain")
    return [g.op("STFT", signal, g.constant(d.randint(1, 5), I64), window, result=None, onesided=int(d.chance()))]


def mel_weights(g: Draft) -> list[Value]:
    d = g.dice
    g.aim("MelWeightMatrix")
    rate = d.choice([8000, 16000, 22050, 44100])
    sizes = [g.constant(size) for size in (d.randint(1, 20), d.choice([16, 50, 256, 400]), rate)]
    edges = [g.constant(edge, F32) for edge in (d.choice([0, 20, 300.5]), rate * d.uniform(0.2, 0.49))]
    return [g.op("MelWeightMatrix", *sizes, *edges, result=F32)]
