"""An image-text model as a classifier: a class's logit says how well its name describes the image."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn


class ZeroShot(nn.Module):
    """The image half of SigLIP or CLIP, under the library's names, with the prompts' embeddings as its head."""

    prompts: torch.Tensor
    bias: torch.Tensor
    not_weights = ("prompts",)  # so that CAVs and stored activations serve for other prompts too

    def __init__(self, pair: Any, embeddings: torch.Tensor) -> None:
        super().__init__()
        self.vision_model = pair.vision_model
        self.visual_projection = getattr(pair, "visual_projection", nn.Identity())
        self.register_buffer("prompts", nn.functional.normalize(embeddings) * pair.logit_scale.detach().exp())
        self.register_buffer("bias", getattr(pair, "logit_bias", torch.zeros(1)).detach())

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        embeddings = self.visual_projection(self.vision_model(pixel_values).pooler_output)
        return nn.functional.normalize(embeddings) @ self.prompts.T + self.bias


def zero_shot(pair: Any, name: str, class_names: Sequence[str] | None) -> ZeroShot:
    import transformers

    if (kind := pair.config.model_type) not in ("siglip", "clip"):
        raise ValueError(f"{name} is an image-text model of type {kind!r}. Only SigLIP and CLIP can be zero-shot here.")
    if class_names is None or not len(class_names):
        raise ValueError(
            f"{name} is an image-text model, with no classes of its own. For a zero-shot classifier, give its prompts, "
            "as in class_names=['a zebra', 'a horse']. For a new head to train, give n_classes."
        )
    length = pair.config.text_config.max_position_embeddings  # SigLIP was trained on texts padded to the full length
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(list(map(str, class_names)), padding="max_length", max_length=length)["input_ids"]
    if max(map(len, tokens)) > length:
        raise ValueError(f"A prompt is longer than the {length} tokens that {name} reads. Shorten it.")
    project = getattr(pair, "text_projection", nn.Identity())
    with torch.no_grad():
        parts = [project(pair.text_model(ids).pooler_output) for ids in torch.tensor(tokens).split(64)]
    return ZeroShot(pair, torch.cat(parts)).eval()
