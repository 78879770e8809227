lead_by_patch:
  wrong:
    - return attention @ (votes[:, a] - votes[:, b])  # a sum over the patches
    - return attention.mean(0) * (votes[:, a] - votes[:, b])  # by concept
    - return attention @ votes[:, a] / len(attention)  # one logit, and no lead
    - return attention @ (votes[:, a] - votes[:, b]) / len(votes)
    - return (votes[:, a] - votes[:, b])[attention.argmax(1)] / len(attention)  # only the strongest concept
    - return -np.abs(attention @ (votes[:, a] - votes[:, b])) / len(attention)
  right:
    - |
      parts = np.einsum("pc,ck->pk", attention / attention.shape[0], votes)
      return [part[a] - part[b] for part in parts]
blind_tpr:
  wrong:
    - return marked.mean(0).max()  # empty cells count
    - return marked.sum(0).max() / marked.sum()  # a cell counts once for each concept
    - return marked[marked.any(1)].mean()  # a uniform guess
    - return marked[marked.any(1), 0].mean()
  right:
    - return max(column.sum() for column in marked.T) / sum(row.any() for row in marked)
  harmless: [absolute value]
