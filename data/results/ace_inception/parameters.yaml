# The paper's network, layer and settings, for one of its three classes. With 50 scored photos, a score is known
# to about 0.2.
model: inception_v3.tv_in1k
layer: Mixed_7a
class_images: {zebra: imagenet/classes/zebra_large}
random: imagenet/random
n_discovery: 40
resolutions: [15, 50, 80]
n_clusters: 25
n_sets: 20
set_size: 20
n_removed: 3
n_painted: 12
