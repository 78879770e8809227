"""From the segments' embeddings to the clusters that count as concepts."""

import numpy as np
import pandas as pd


def cluster(embeddings: np.ndarray, sources: np.ndarray, n_clusters: int, set_size: int, seed: int) -> pd.DataFrame:
    """For each segment: its `cluster`, numbered by size; its `distance` to the centre; and whether it is `kept`.

    A cluster survives if it has more than `set_size` segments and is widespread as a whole. It then keeps as its
    examples the `2 * set_size` segments that are nearest its centre.
    """
    from sklearn.cluster import KMeans

    embeddings = embeddings.astype(float)
    means = KMeans(n_clusters, n_init=4, random_state=seed).fit(embeddings)
    by_size = np.argsort(-np.bincount(means.labels_, minlength=n_clusters), kind="stable")
    distance = np.linalg.norm(embeddings - means.cluster_centers_[means.labels_], axis=1)
    table = pd.DataFrame({"cluster": np.argsort(by_size)[means.labels_] + 1, "distance": distance, "kept": False})
    for _, members in table.groupby("cluster"):
        if len(members) > set_size and is_widespread(sources[members.index], len(set(sources))):
            table.loc[members.distance.nsmallest(2 * set_size).index, "kept"] = True
    return table


def is_widespread(sources: np.ndarray, n_images: int) -> bool:
    """Ghorbani et al.'s rule: a cluster draws on enough images, given its size and the number segmented."""
    n, used = len(sources), len(set(sources))
    return used > n / 2 or used > max(n, n_images) / 4 or used > max(n / 10, n_images / 2)
