# One collection gives every concept's examples and its negatives. With 621 patients, an AUROC is known to about 0.06,
# and the gap between two methods' CAVs to about 0.02, if several findings are learned.
dataset: nih
concepts_from: labels
model: hf:facebook/dinov2-small
layers: [dinov2.encoder.layer.2, dinov2.encoder.layer.5, dinov2.encoder.layer.8, dinov2.encoder.layer.11]
frozen: true
image_size: 224
set_size: 30
n_examples: 100
baseline_sets: 5
