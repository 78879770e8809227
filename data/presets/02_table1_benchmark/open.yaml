# Needs: conceptbook fetch dtd imagenette
models:
  resnet50.a1_in1k: [layer3, layer4]
concepts: dtd/images
random: imagenette/train
n_sets: 30
baseline_sets: 2
set_size: 60
timed_svms: 10
