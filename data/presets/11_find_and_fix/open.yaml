# Needs: conceptbook fetch waterbirds
dataset: waterbirds
class_names: [landbird, waterbird]
place_words: [a forest, a lake or the sea]
vocabulary: [a lake or the sea, a forest, bamboo, the sky, a beach, a boat, a bird's head, a wing, a white bird, a black bird]
penalty: 1.0
n_shown: 100
n_concepts: 10
n_examples: 120
n_fresh: 30
