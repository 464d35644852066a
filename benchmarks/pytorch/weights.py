"""Converting weights between the Flax models and these, exactly and both ways."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.pytorch.layers import Attention

Tree = dict[str, Any]
Choice = Callable[[Tensor], Any]
# A Flax parameter as a view of PyTorch's. A GRU's is a list, with a view for each direction.
View: TypeAlias = Tensor | list[Tensor]

GRU_NAMES = {
    "input_kernel": "weight_ih_l0",
    "input_bias": "bias_ih_l0",
    "state_kernel": "weight_hh_l0",
    "state_bias": "bias_hh_l0",
}


def to_flax(model: nn.Module, choose: Choice = Tensor.detach) -> Tree:
    """The Flax `params`, as NumPy arrays. `choose` can take each parameter's gradient instead."""
    tree: Tree = {}
    for path, view in _views(model, choose):
        *folders, name = path.split("/")
        node = tree
        for folder in folders:
            node = node.setdefault(folder, {})
        node[name] = (torch.stack(view) if isinstance(view, list) else view).cpu().numpy().copy()
    return tree


def load_flax(model: nn.Module, params: Mapping[str, Any]) -> None:
    """Sets every parameter of `model`. Raises ValueError, and sets none, if `params` do not fit."""
    given, views = dict(_leaves(params)), dict(_views(model, Tensor.detach))
    have = {(path, array.shape) for path, array in given.items()}
    want = {
        (path, (len(view), *view[0].shape) if isinstance(view, list) else tuple(view.shape))
        for path, view in views.items()
    }
    if have != want:
        paths = sorted({path for path, _ in have ^ want})
        raise ValueError(f"these weights are missing, spare or misshapen: {', '.join(paths)}")
    for path, view in views.items():
        for target, source in zip(view, given[path], strict=True):
            target.copy_(torch.tensor(source))


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, node in tree.items():
        if isinstance(node, Mapping):
            yield from _leaves(node, f"{prefix}{name}/")
        else:
            yield prefix + name, np.asarray(node)


def _views(module: nn.Module, choose: Choice, prefix: str = "") -> Iterator[tuple[str, View]]:
    if isinstance(module, Attention):
        split = (module.sizes.heads, -1)
        kernels, biases = choose(module.qkv.weight).chunk(3), choose(module.qkv.bias).chunk(3)
        for name, kernel, bias in zip(("query", "key", "value"), kernels, biases, strict=True):
            yield f"{prefix}{name}/kernel", kernel.T.unflatten(1, split)
            yield f"{prefix}{name}/bias", bias.unflatten(0, split)
        yield f"{prefix}out/kernel", choose(module.out.weight).T.unflatten(0, split)
        yield f"{prefix}out/bias", choose(module.out.bias)
    elif isinstance(module, nn.GRU):
        for name, own in GRU_NAMES.items():
            yield (
                prefix + name,
                [choose(getattr(module, own + end)).t() for end in ("", "_reverse")],
            )
    elif isinstance(module, nn.Linear | nn.LayerNorm):
        name = "kernel" if isinstance(module, nn.Linear) else "scale"
        yield prefix + name, choose(module.weight).t()
        yield f"{prefix}bias", choose(module.bias)
    else:
        for name, parameter in module.named_parameters(recurse=False):
            yield prefix + name, choose(parameter)
        for name, child in module.named_children():  # Flax numbers a list's members as `name_0`.
            yield from _views(child, choose, re.sub(r"/(\d+)/$", r"_\1/", f"{prefix}{name}/"))
