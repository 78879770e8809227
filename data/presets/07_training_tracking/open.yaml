# Needs: conceptbook fetch dtd imagenette
# The random photos are the validation images, which the network never trains on.
model: resnet18
class_images: imagenette/train
validation: imagenette/val
concepts: dtd/images
random: imagenette/val
n_random: 660
set_size: 60
resize: 72
image_size: 64
epochs: 12
step_epochs: 4
batch_size: 64
learning_rate: 0.025
