# Needs: conceptbook fetch openi
# The findings are MeSH headings. Several of the 16 concepts are too rare in these reports, and are skipped.
dataset: openi
findings: [Cardiomegaly, Pleural Effusion, Pulmonary Atelectasis, Opacity, Pulmonary Congestion]
image_size: 224
epochs: 4
batch_size: 32
learning_rate: 3e-4
n_sets: 20
baseline_sets: 3
n_examples: 120
n_inputs: 50
