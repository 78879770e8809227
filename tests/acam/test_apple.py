"""The meta device stands in for an Apple GPU, and refuses what PyTorch cannot do there."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from helpers.acam import apple
from helpers.acam.data.annotated import Vocabulary
from helpers.acam.heads import AttentionHead

LACKING = ("grid_sampler_2d_backward", "_adaptive_avg_pool2d", "_upsample_bilinear2d_aa")


class AppleGPU(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs = operation.__name__, kwargs or {}
        if args and isinstance(args[0], torch.Tensor) and args[0].is_meta:
            if name.startswith(LACKING) or "batch_norm" in name and not args[0].is_contiguous():
                raise NotImplementedError(name)
            if name.startswith("_to_copy") and kwargs.get("device") == torch.device("cpu"):
                return torch.zeros(args[0].shape)
        return operation(*args, **kwargs)


def gradients(kind, device):
    torch.manual_seed(0)
    head = AttentionHead(kind, 8, (3, 3), Vocabulary(("x", "y"), ("a", "b"), ("c", "d")), 1.0, 2, 32).to(device)
    inputs = torch.randn(2, 10, 8).to(device), torch.randn(2, 3, 40, 40).to(device).requires_grad_()
    head(inputs)["logits"][:, 0].sum().backward()
    return [inputs[1].grad, *(weight.grad for weight in head.parameters())]


@pytest.mark.parametrize("kind", ["acam", "cram_mse"])
def test_a_head_trains_without_the_operations_that_apple_lacks(kind, monkeypatch):
    with AppleGPU(), pytest.raises(NotImplementedError):
        gradients(kind, "meta")
    monkeypatch.setattr(apple, "APPLE", "meta")
    with AppleGPU():
        assert all(gradient.is_meta for gradient in gradients(kind, "meta"))


@pytest.mark.parametrize("kind", ["acam", "cram_mse"])
def test_the_detour_gives_the_same_gradients(kind, monkeypatch):
    expected = gradients(kind, "cpu")
    monkeypatch.setattr(apple, "APPLE", "cpu")
    torch.testing.assert_close(gradients(kind, "cpu"), expected)
