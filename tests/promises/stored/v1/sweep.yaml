notebook: toy.ipynb
grid: {seed: [1, 2]}
