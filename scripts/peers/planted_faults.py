"""Real models in PyTorch, and the faults that check_against.py plants in them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["Water boils at one hundred degrees at the level of the sea, and at less on a mountain.", "Snow is white."]


@dataclass(frozen=True)
class Fault:
    kind: str
    plant: Callable[[Any], Any]
    node: str  # A regular expression for the node that must be named, in any form of the model.
    cause: str | None  # None where no usual cause can explain it.


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.act1 = nn.ReLU()
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        self.act2 = nn.ReLU()
        shrink = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)]
        self.downsample = nn.Sequential(*shrink) if stride > 1 else nn.Identity()

    def branch(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x)))))

    def forward(self, x: Tensor) -> Tensor:
        return self.act2(self.branch(x) + self.downsample(x))


class ResNet18(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, self.act1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(before, after), Block(after, after))
            for before, after in [(64, 64), (64, 128), (128, 256), (256, 512)]
        )
        self.pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(512, 1000)

    def forward(self, image: Tensor) -> Tensor:
        x = self.maxpool(self.act1(self.bn1(self.conv1(image))))
        return self.fc(self.pool(self.layer4(self.layer3(self.layer2(self.layer1(x))))).flatten(1))


class Text(nn.Module):  # type: ignore[misc]
    def __init__(self, model: nn.Module, **options: bool) -> None:
        super().__init__()
        self.net, self.options = model, options

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        mask = (
            torch.ones_like(input_ids) if attention_mask is None else attention_mask
        )  # With none, it cannot be exported.
        return self.net(input_ids=input_ids, attention_mask=mask, **self.options)[0]


def picture(seed: int) -> Tensor:
    """Seeded noise with detail at every scale, as a photograph has."""
    random = torch.Generator().manual_seed(seed)
    layers = [torch.randn(1, 3, size, size, generator=random) for size in (4, 14, 56, 224)]
    return sum(F.interpolate(layer, size=224, mode="bilinear") for layer in layers) / 2


def resnet() -> tuple[nn.Module, dict[str, Tensor]]:
    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval(), {"image": picture(0)}


def minilm() -> tuple[nn.Module, dict[str, Tensor]]:
    batch = transformers.AutoTokenizer.from_pretrained(MINILM)(TEXTS, padding=True, return_tensors="pt")
    kind: Any = transformers.AutoModel
    model = kind.from_pretrained(MINILM, add_pooling_layer=False, attn_implementation="eager")
    model.get_input_embeddings().padding_idx = None  # Its row would get no gradient, which ONNX cannot say.
    return Text(model).eval(), {name: batch[name] for name in ("input_ids", "attention_mask")}


def smollm() -> tuple[nn.Module, dict[str, Tensor]]:
    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM)(TEXTS[:1], return_tensors="pt")["input_ids"]
    kind: Any = transformers.AutoModelForCausalLM
    model = kind.from_pretrained(SMOLLM, dtype=torch.float32, attn_implementation="eager")
    # In an export the head is a weight of its own, and the padding's row has a gradient.
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    model.get_input_embeddings().padding_idx = None
    return Text(model, use_cache=False).eval(), {"input_ids": tokens}


def setting(path: str, name: str, value: Any) -> Callable[[Any], None]:
    return lambda model: setattr(model.get_submodule(path), name, value)


def reweighting(path: str, change: Callable[[Tensor], Tensor]) -> Callable[[Any], None]:
    def plant(model: Any) -> None:
        layer = model.get_submodule(path)
        layer.weight = nn.Parameter(change(layer.weight.detach()).contiguous())

    return plant


def borrowing(path: str, lender: str) -> Callable[[Any], None]:
    return lambda model: setattr(model.get_submodule(path), "weight", model.get_submodule(lender).weight)


def rewriting(path: str, forward: Callable[..., Any]) -> Callable[[Any], None]:
    """`forward` takes the layer, and then its arguments."""
    return lambda model: setattr(model.get_submodule(path), "forward", forward.__get__(model.get_submodule(path)))


def passing(path: str, name: str, change: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def hook(_layer: Any, args: Any, keywords: dict[str, Any]) -> Any:
        return args, keywords | {name: change(keywords[name])}

    return lambda model: model.get_submodule(path).register_forward_pre_hook(hook, with_kwargs=True)


def padded_as_tensorflow(conv: Any, x: Tensor) -> Tensor:
    return F.conv2d(F.pad(x, (0, 1, 0, 1)), conv.weight, stride=conv.stride)


def rms_for_layer_norm(norm: Any, x: Tensor) -> Tensor:
    return F.rms_norm(x, norm.normalized_shape, norm.weight, norm.eps) + norm.bias


def without_mlp_residual(layer: Any, x: Tensor, **keywords: Any) -> Tensor:
    x = x + layer.self_attn(hidden_states=layer.input_layernorm(x), **keywords)[0]
    return layer.mlp(layer.post_attention_layernorm(x))


def with_rope_halves_swapped(attention: Any, **keywords: Any) -> Any:
    def rotate_half(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat((second, -first), -1)

    with mock.patch(f"{type(attention).__module__}.rotate_half", rotate_half):
        return type(attention).forward(attention, **keywords)


def with_other_rope_base(model: Any) -> None:
    rope = model.net.model.rotary_emb
    rope.inv_freq = 10000.0 ** -(torch.arange(len(rope.inv_freq)) / len(rope.inv_freq))


def planted(model: nn.Module, fault: Fault) -> nn.Module:
    """A copy with the fault, which shares the weights that it leaves alone."""
    twin = copy.deepcopy(model, {id(param): param for param in model.parameters()})
    fault.plant(twin)
    return twin


# The export folds each batch norm into its convolution.
RESNET_FAULTS = [
    Fault("eps", setting("layer2.1.bn1", "eps", 1e-3), "layer2.1/conv1/Conv", "channel_scale"),
    Fault("activation", setting("layer3.0", "act1", nn.LeakyReLU(0.01)), "layer3.0/act1/Relu", "activation"),
    Fault("transposed", reweighting("layer1.1.conv2", lambda w: w.mT), "layer1.1/conv2/Conv", "transposed_weight"),
    Fault("padding mode", setting("layer3.1.conv1", "padding_mode", "reflect"), "layer3.1/conv1/Conv", "padding"),
    Fault("padding side", rewriting("layer2.0.conv1", padded_as_tensorflow), "layer2.0/conv1/Conv", "padding"),
    Fault("bias", setting("fc", "bias", None), "^logits$", "bias"),
    Fault("residual", rewriting("layer4.1", lambda self, x: self.act2(self.branch(x))), "layer4.1/Add", "missing_term"),
    Fault("scale", rewriting("pool", lambda _, x: x.sum((2, 3), keepdim=True) / 48), "/pool/", "scale"),
    Fault("channel order", reweighting("conv1", lambda w: w.flip(1)), "^/conv1/Conv", "channel_order"),
    Fault("other weights", borrowing("layer3.1.conv2", "layer3.0.conv2"), "layer3.1/conv2/Conv", None),
]

BERT = "net.encoder.layer"
MINILM_FAULTS = [
    Fault("eps", setting(f"{BERT}.2.output.LayerNorm", "eps", 1e-5), "layer.2/output/LayerNorm", "eps"),
    Fault(
        "gelu",
        setting(f"{BERT}.3.intermediate", "intermediate_act_fn", nn.GELU("tanh")),
        "layer.3/intermediate/intermediate_act_fn",
        "gelu",
    ),
    Fault(
        "activation",
        setting(f"{BERT}.0.intermediate", "intermediate_act_fn", nn.ReLU()),
        "layer.0/intermediate/intermediate_act_fn",
        "activation",
    ),
    Fault(
        "transposed",
        reweighting(f"{BERT}.1.attention.self.query", lambda w: w.T),
        "layer.1/attention/self/query/MatMul",
        "transposed_weight",
    ),
    Fault("bias", setting(f"{BERT}.4.output.dense", "bias", None), "layer.4/output/dense/Add", "bias"),
    Fault("scale", setting(f"{BERT}.5.attention.self", "scaling", 0.125), "layer.5/attention/self/MatMul_1", "scale"),
    Fault(
        "mask",
        passing(f"{BERT}.2.attention.self", "attention_mask", lambda _: None),
        "layer.2/attention/self/MatMul_1",
        "mask",
    ),
    Fault(
        "residual",
        rewriting(f"{BERT}.1.output", lambda self, x, _: self.LayerNorm(self.dense(x))),
        "layer.1/output/Add",
        "missing_term",
    ),
    Fault(
        "norm",
        rewriting(f"{BERT}.4.attention.output.LayerNorm", rms_for_layer_norm),
        "layer.4/attention/output/LayerNorm",
        "norm",
    ),
    Fault(
        "other weights",
        borrowing(f"{BERT}.3.attention.self.value", f"{BERT}.2.attention.self.value"),
        "layer.3/attention/self/value/",
        None,
    ),
]

LLAMA = "net.model.layers"
SMOLLM_FAULTS = [
    Fault(
        "eps",
        setting(f"{LLAMA}.1.input_layernorm", "variance_epsilon", 1e-6),
        r"layers.1/input_layernorm|blk.1.attn_norm",
        "eps",
    ),
    Fault(
        "activation",
        setting(f"{LLAMA}.20.mlp", "act_fn", nn.GELU()),
        r"layers.20/mlp/act_fn|blk.20.gated",
        "activation",
    ),
    Fault(
        "transposed",
        reweighting(f"{LLAMA}.11.self_attn.o_proj", lambda w: w.T),
        r"layers.11/self_attn/o_proj|blk.11.attn_output",
        "transposed_weight",
    ),
    Fault(
        "rope halves",
        rewriting(f"{LLAMA}.7.self_attn", with_rope_halves_swapped),
        r"layers.7/self_attn/Concat|blk.7.[qk]\b",
        "rope",
    ),
    Fault("rope base", with_other_rope_base, r"rotary_emb/|^angles", "rope"),
    Fault(
        "scale", setting(f"{LLAMA}.15.self_attn", "scaling", 0.1), r"layers.15/self_attn/MatMul_1|blk.15.attn$", "scale"
    ),
    Fault(
        "mask",
        passing(f"{LLAMA}.25.self_attn", "attention_mask", lambda _: None),
        r"layers.25/self_attn/MatMul_1|blk.25.attn$",
        "mask",
    ),
    Fault(
        "norm",
        reweighting(f"{LLAMA}.4.post_attention_layernorm", lambda w: 1 + w),
        r"layers.4/post_attention_layernorm|blk.4.ffn_norm",
        "norm",
    ),
    Fault("residual", rewriting(f"{LLAMA}.28", without_mlp_residual), r"layers.28/Add_1|blk.28(.y)?$", "missing_term"),
    Fault(
        "other weights",
        borrowing(f"{LLAMA}.17.self_attn.k_proj", f"{LLAMA}.16.self_attn.k_proj"),
        r"layers.17/self_attn/k_proj|blk.17.attn_k",
        None,
    ),
]
