"""Where the inducing points and the length scale start (Algorithm 1 of the paper)."""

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


def initial_lengthscale(features: Tensor) -> float:
    """Return the mean distance between pairs of rows, or 1 if all rows coincide."""
    distances = torch.pdist(features.cpu().double())
    return float(distances.mean()) if distances.any() else 1.0
