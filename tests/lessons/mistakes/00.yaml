margins:
  wrong:
    - return logits[:, target] - logits.mean(1)
    - return logits[:, target] - np.delete(logits, target, axis=1).max(1)
    - return logits[:, target]
  right:
    - return (logits[:, target] - logits.mean(1)) * logits.shape[1] / (logits.shape[1] - 1)
purity:
  wrong:
    - return (scene + concept - random_mean) @ concept / np.linalg.norm(scene + concept - random_mean)
    - return (scene + concept) @ concept / np.linalg.norm(scene + concept) / np.linalg.norm(concept)
    - return (concept - random_mean) @ concept / np.linalg.norm(concept - random_mean) / np.linalg.norm(concept)
  right:
    - |
      v = concept + (scene - random_mean)
      return float(np.dot(v, concept) / np.sqrt(np.dot(v, v) * np.dot(concept, concept)))
