same_sign:
  wrong:
    - return (first * second > 0).mean()  # the floor is ignored
    - return (second[first >= floor] > 0).mean()  # strong ties against a class are dropped
    - return ((first * second > 0) & (np.abs(first) >= floor)).mean()  # a share of all the cells
    - return (first * second > 0)[(np.abs(first) >= floor) & (np.abs(second) >= floor)].mean()
  right:
    - return np.mean([a * b > 0 for a, b in zip(first.flat, second.flat) if abs(a) >= floor])
  harmless: [absolute value]
fair_gap:
  wrong:
    - return logits[wing].mean() - logits[~wing].mean()  # the crown is ignored
    - return logits[wing & crown].mean() - logits[~wing & crown].mean()  # one group alone
    - return np.mean([logits[x & wing].mean() - logits[x].mean() for x in (crown, ~crown)])  # against all, as a CAV is
    - return sum(x.mean() * (logits[x & wing].mean() - logits[x & ~wing].mean()) for x in (crown, ~crown))
  right:
    - return pd.Series(logits).groupby([crown, wing]).mean().unstack().diff(axis=1).iloc[:, 1].mean()
