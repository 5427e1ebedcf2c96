"""Where the inducing points and the length scale start (Algorithm 1 of the paper)."""

import numpy as np
import torch
from torch import Tensor


def initial_inducing_points(features: Tensor, num_inducing: int, seed: int = 0) -> Tensor:
    """Return k-means centres of ``features``, or the distinct rows themselves if there are too few to cluster."""
    # Importing scikit-learn takes a second, which a program that only predicts should not pay.
    from sklearn.cluster import MiniBatchKMeans

    distinct = features.cpu().unique(dim=0)
    if len(distinct) <= num_inducing:
        return distinct.to(features)
    kmeans = MiniBatchKMeans(num_inducing, batch_size=10 * num_inducing, n_init=3, random_state=seed % 2**32)
    return torch.from_numpy(kmeans.fit(features.cpu().numpy()).cluster_centers_).to(features)


def spread_rows(features: Tensor, count: int) -> Tensor:
    """Return the indices of up to ``count`` distinct rows that cover ``features``, by k-means++ seeding.

    Seeding alone spreads the points well, and Lloyd's iterations are slow for a thousand of them.
    """
    from sklearn.cluster import kmeans_plusplus

    distinct, rows = np.unique(features.cpu().numpy(), axis=0, return_index=True)
    if len(rows) > count:
        rows = rows[kmeans_plusplus(distinct, count, random_state=0, n_local_trials=1)[1]]
    return torch.from_numpy(rows)


def initial_lengthscale(features: Tensor) -> float:
    """Return the mean distance between pairs of rows, or 1 if all rows coincide."""
    distances = torch.pdist(features.cpu().double())
    return float(distances.mean()) if distances.any() else 1.0
