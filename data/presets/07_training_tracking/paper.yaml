# Needs: conceptbook fetch dtd, and ImageNet as imagenet/train/<wnid>/ and imagenet/val/<wnid>/.
# This takes days on one GPU. docs/training.md shows how to train on several, and measure the checkpoints here.
model: torchvision:resnet50
class_images: imagenet/train
validation: imagenet/val
concepts: dtd/images
random: imagenet/random
n_sets: 100
set_size: 60
resize: 256
image_size: 224
epochs: 90
step_epochs: 30
batch_size: 256
learning_rate: 0.1
weight_decay: 1e-4
workers: 16
checkpoint_dir: checkpoints/resnet50
