# Needs: conceptbook fetch dtd imagenette
models: {resnet50.a1_in1k: layer4}
concepts: dtd/images
random: imagenette/train
n_sets: 10
largest_d: 100000
