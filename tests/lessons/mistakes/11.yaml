pattern_found:
  wrong:
    - return place
    - return place + a * kind
    - return place + abs(a - b) * kind
  right:
    - return (a * (place + kind) + (1 - a) * place) - b * kind
share_left:
  wrong:
    - return (with_it.mean(0) - without.mean(0)) @ p / np.linalg.norm(p)
    - return np.linalg.norm(with_it.mean(0) - without.mean(0)) / np.linalg.norm(p)
    - return with_it.mean(0) @ p / (p @ p)
  right:
    - return (np.mean(with_it @ p) - np.mean(without @ p)) / np.sum(p**2)
