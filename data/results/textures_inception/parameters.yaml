# Figures 3 and 14, with Inception-v3 standing in for GoogLeNet, on full-size photos. The paper's three textures.
model: inception_v3.tv_in1k
layers: [Mixed_5b, Mixed_5c, Mixed_5d, Mixed_6a, Mixed_6b, Mixed_6c, Mixed_6d, Mixed_6e, Mixed_7a, Mixed_7b]
focus_layer: Mixed_6c
target: zebra
other_targets: [ladybug]
class_images:
  zebra: imagenet/classes/zebra_large
  ladybug: photos/ladybug
textures:
  striped: dtd/images/striped
  dotted: dtd/images/dotted
  zigzagged: dtd/images/zigzagged
colours: {}
random: imagenet/random
set_size: 60
n_inputs: 200
n_sets: 30
n_fakes: 6
seed: 1
