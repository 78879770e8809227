models: {resnet50.a1_in1k: layer4}
concepts:
  striped: dtd/images/striped
  dotted: dtd/images/dotted
  zigzagged: dtd/images/zigzagged
  bubbly: dtd/images/bubbly
random: imagenet/random
n_random: 700
