margins:
  wrong:
    - return logits[:, target] - logits.mean(1)
    - return logits[:, target] - np.delete(logits, target, axis=1).max(1)
    - return logits[:, target]
  right:
    - return (logits[:, target] - logits.mean(1)) * logits.shape[1] / (logits.shape[1] - 1)
standard_errors:
  harmless: [swap shown and hidden]
  wrong:
    - return (shown.std() + hidden.std()) / len(shown) ** 0.5, (shown - hidden).std() / len(shown) ** 0.5
    - return np.sqrt(shown.var() + hidden.var()), (shown - hidden).std()
    - return (shown - hidden).std() / len(shown) ** 0.5, np.sqrt((shown.var() + hidden.var()) / len(shown))
  right:
    - return np.array([np.hypot(shown.std(), hidden.std()), np.std(hidden - shown)]) / np.sqrt(len(shown))
