model: resnet18.a1_in1k
concepts:
  striped: dtd/images/striped
  dotted: dtd/images/dotted
  zigzagged: dtd/images/zigzagged
  bubbly: dtd/images/bubbly
random: imagenet/random
inputs: imagenet/classes/zebra
n_inputs: 30
n_sets: 10
