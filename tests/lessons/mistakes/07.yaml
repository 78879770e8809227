error_removed:
  wrong:
    - return accuracy[:, -1] - accuracy[:, 0]
    - return accuracy[:, -1] / accuracy[:, 0] - 1
    - return (1 - accuracy[:, -1]) / (1 - accuracy[:, 0])  # the share that is left
  right:
    - return np.array([1 - (1 - row[-1]) / (1 - row[0]) for row in accuracy])
learned_from:
  wrong:
    - return np.argmax(accuracy >= threshold)  # the first crossing
    - return (accuracy < threshold).sum()
    - return max([0, *np.flatnonzero(accuracy < threshold)])  # one epoch early
  right:
    - return next(t for t in range(len(accuracy) + 1) if all(accuracy[t:] >= threshold))
  harmless: [absolute value]  # the answer cannot be negative
