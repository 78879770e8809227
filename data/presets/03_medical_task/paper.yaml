# Needs your own copy of MIMIC-CXR-JPG and of MIMIC-CXR's reports, laid out as docs/medical.md shows.
# The paper trains on a subset that it does not specify; this uses every frontal view. n_patients takes a sample.
dataset: mimic
model: torchvision:densenet121
layers: [features.denseblock1, features.denseblock2, features.denseblock3, features.denseblock4]
image_size: 224
epochs: 100
batch_size: 64
learning_rate: 1e-4
weight_decay: 5e-5
workers: 16
checkpoint_dir: checkpoints/densenet121
n_sets: 30
baseline_sets: 30
set_size: 60
n_examples: 120
n_inputs: 50
