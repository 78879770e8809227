models:
  resnet50.a1_in1k: [layer4]
concepts:
  striped: dtd/images/striped
  dotted: dtd/images/dotted
  zigzagged: dtd/images/zigzagged
random: imagenet/random
methods: []
n_sets: 30
baseline_sets: 30
set_size: 60
timed_svms: 9
