# The clusters of ace_resnet50, against patches that have the same grey ground.
# With 50 inputs and 20 random sets, a score is known to about 0.15.
model: resnet50.a1_in1k
layer: layer3
class_images: {zebra: imagenet/classes/zebra}
random: imagenet/random
n_discovery: 40
resolutions: [15, 50, 80]
n_clusters: 25
n_sets: 20
set_size: 20
n_removed: 5
n_painted: 16
negatives: segments
