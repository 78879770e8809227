import itertools
import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers.acam import CRAM, DMSF, MSE
from helpers.acam.modules import deformable_attention


def problem(seed=0, n=2, queries=3, heads=2, channels=2, sizes=((3, 4), (2, 1)), points=2, dtype=torch.float64):
    torch.manual_seed(seed)
    values = [torch.randn(n, heads, channels, *size, dtype=dtype) for size in sizes]
    weights = torch.rand(n, queries, heads, len(sizes), points, dtype=dtype)
    return values, 1.4 * torch.rand(*weights.shape, 2, dtype=dtype) - 0.2, weights


def of_transformers(values, places, weights):
    from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention

    flat = torch.cat([level.flatten(3) for level in values], 3).permute(0, 3, 1, 2)
    return MultiScaleDeformableAttention()(flat, None, [level.shape[3:] for level in values], None, places, weights, 64)


@given(st.integers(0, 10**6))
def test_deformable_attention_matches_a_naive_loop(seed):
    values, places, weights = problem(seed)
    expected = torch.zeros(2, 3, 2, 2, dtype=torch.float64)
    for n, query, head, level, point in itertools.product(*map(range, weights.shape)):
        grid, where = values[level][n, head], (n, query, head, level, point)
        x, y = (places[where] * torch.tensor([grid.shape[2], grid.shape[1]]) - 0.5).tolist()
        for row, column in itertools.product(*map(range, grid.shape[1:])):
            near = max(0, 1 - abs(x - column)) * max(0, 1 - abs(y - row))
            expected[n, query, head] += weights[where] * near * grid[:, row, column]
    torch.testing.assert_close(deformable_attention(values, places, weights), expected.flatten(2))


def test_deformable_attention_has_the_right_gradient_and_matches_transformers():
    values, places, weights = problem()
    torch.testing.assert_close(deformable_attention(values, places, weights), of_transformers(values, places, weights))
    inputs = [x.requires_grad_() for x in (places, weights, *values)]
    assert torch.autograd.gradcheck(
        lambda places, weights, *values: deformable_attention(values, places, weights), inputs
    )


def test_the_pyramid_has_the_papers_1029_positions():
    with torch.device("meta"):
        assert [x.shape[1:] for x in MSE(8)(torch.empty(2, 3, 224, 224))] == [(8, 28, 28), (8, 14, 14), (8, 7, 7)]


def test_fusion_starts_at_patch_centres_and_close_to_the_tokens():
    torch.manual_seed(0)
    patches, maps = torch.randn(1, 6, 8), [torch.randn(1, 8, 2 * n, 4 * n) for n in (4, 2, 1)]
    places, weights = DMSF(8, n_heads=4).look(patches, maps, (2, 3))
    # The last patch, the second head (which looks down), the first level, the second point.
    torch.testing.assert_close(places[0, 5, 1, 0, 1], torch.tensor([2.5 / 3, 0.75 + 2 / 8]))
    torch.testing.assert_close(weights, torch.full_like(weights, 1 / 12))
    plain = torch.nn.functional.layer_norm(patches, (8,))
    torch.testing.assert_close(DMSF(8, n_heads=4, psi=0)(patches, maps, (2, 3)), plain)
    assert 0 < (DMSF(8, n_heads=4)(patches, maps, (2, 3)) - plain).abs().max() < 0.05


def test_cram_is_multi_head_attention():
    torch.manual_seed(0)
    cram, tokens = CRAM(8, 5, 3), torch.randn(2, 4, 8)
    q, k, v = cram.query(tokens), cram.key(cram.concepts), cram.value(cram.concepts)
    halves = [(q[..., h] @ k[:, h].T / math.sqrt(4)).softmax(-1) @ v[:, h] for h in (slice(4), slice(4, 8))]
    torch.testing.assert_close(cram(tokens), cram.out(torch.cat(halves, -1)).mean(1))
