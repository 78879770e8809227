grey_share:
  harmless: [absolute value]
  wrong:
    - return 1 - mask.mean()  # the whole picture, and not the box
    - |
      rows, columns = np.nonzero(mask)
      return 1 - mask.sum() / (np.ptp(rows) * np.ptp(columns))
    - |
      rows, columns = np.nonzero(mask)
      return mask[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1].mean()
  right:
    - |
      rows, columns = np.nonzero(mask)
      return (~mask[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]).mean()
winners_luck:
  wrong:
    - return (first.max(1) - second.max(1)).mean()  # a new winner is chosen
    - return (first - second).max(1).mean()
    - return first.max(1).mean() - second.mean()
  right:
    - return np.mean([max(a) - b[list(a).index(max(a))] for a, b in zip(first, second)])
