"""The meta device stands in for an Apple GPU, and refuses what PyTorch cannot do there."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from helpers.acam import modules
from helpers.acam.annotations import Vocabulary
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


def gradients(kind, device, dtype=torch.float32):
    torch.manual_seed(0)
    pyramid_size = 32 if dtype == torch.float32 else None  # images are shrunk in float32
    head = AttentionHead(kind, 8, (3, 3), Vocabulary(("x", "y"), ("a", "b"), ("c", "d")), 1.0, 2, pyramid_size)
    for weight in head.fusion.parameters():  # some start at zero, and would pass no gradient on
        torch.nn.init.normal_(weight, std=0.3)
    head.to(device, dtype)
    tokens = torch.randn(2, 10, 8).to(device, dtype)
    images = torch.randn(2, 3, 40, 40).to(device, dtype).requires_grad_()
    head((tokens, images))["logits"][:, 0].sum().backward()
    return {"images": images.grad} | {name: weight.grad for name, weight in head.named_parameters()}


@pytest.mark.parametrize("kind", ["acam", "cram_mse"])
def test_a_head_trains_without_the_operations_that_apple_lacks(kind, monkeypatch):
    with AppleGPU(), pytest.raises(NotImplementedError):
        gradients(kind, "meta")
    monkeypatch.setattr(modules, "APPLE", "meta")
    with AppleGPU():
        assert all(gradient.is_meta for gradient in gradients(kind, "meta").values())


@pytest.mark.parametrize("kind", ["acam", "cram_mse"])
def test_the_detour_gives_the_same_gradients(kind, monkeypatch):
    """In float64, the detour's float32 leaves a trace, which shows that it was taken."""
    expected = gradients(kind, "cpu", torch.float64)
    monkeypatch.setattr(modules, "APPLE", "cpu")
    found = gradients(kind, "cpu", torch.float64)
    assert not torch.equal(found["pyramid.levels"], expected["pyramid.levels"])
    for name, gradient in expected.items():
        # Some gradients are tiny, so each is judged against its own size.
        assert (found[name] - gradient).norm() < 1e-4 * gradient.norm(), name
