models: {resnet50.a1_in1k: layer4}
concepts: dtd/images
random: imagenet/random
n_sets: 5
largest_d: 100000
