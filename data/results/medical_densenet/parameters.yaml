# The paper's architecture, frozen under a linear head, since 621 patients are too few to fine-tune it.
# With so few, an AUROC is known to about 0.06, and the gap between two methods' CAVs to about 0.02 if several
# findings are learned.
dataset: nih
concepts_from: labels
model: densenet121.tv_in1k
layers: [features.denseblock1, features.denseblock2, features.denseblock3, features.denseblock4]
frozen: true
image_size: 224
set_size: 30
n_examples: 100
baseline_sets: 5
