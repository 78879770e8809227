model: resnet18
class_images: imagenette/train
validation: imagenette/val
concepts: dtd/images
random: imagenet/random
n_random: 660
set_size: 60
resize: 110
image_size: 96
epochs: 15
step_epochs: 5
batch_size: 64
learning_rate: 0.025  # the paper's 0.1, scaled to a quarter of its batch size
