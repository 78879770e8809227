model: hf:google/vit-base-patch16-224
layer: vit.layers.8
class_images: {zebra: imagenet/classes/zebra}
random: imagenet/random
n_discovery: 20
resolutions: [15, 50, 80]
n_clusters: 25
n_sets: 10
set_size: 20
n_removed: 5
n_painted: 8
