dataset: nih
concepts_from: labels
n_findings: 8
size: 224
epochs: 8
learning_rate: 3e-4
set_size: 25
n_examples: 100
