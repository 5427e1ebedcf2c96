"""How far a row's vectors lie from the training rows', learned in one pass and in constant memory."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

NEIGHBOUR = 3
# Added to every variance: a share of their mean, and for log lengths, which layer norm makes constant, (1%) squared.
_RIDGE, _LENGTH_FLOOR = 0.03, 1e-4
_MAX_CLASS_FEATURES = 1024


class Moments:
    """Running sums, in double precision on the CPU, from which a Gaussian for each class follows."""

    def __init__(self, size: int, classes: int = 1) -> None:
        self.counts, self.sums, self.products = (
            torch.zeros(shape, dtype=torch.float64) for shape in (classes, (classes, size), (size, size))
        )

    def add(self, rows: Tensor, classes: Tensor | None = None) -> None:
        """Count these rows in."""
        rows = rows.cpu().double()
        classes = torch.zeros(len(rows), dtype=torch.long) if classes is None else classes.cpu()
        self.counts += classes.bincount(minlength=len(self.counts))
        self.sums.index_add_(0, classes, rows)
        self.products.addmm_(rows.T, rows)

    def gaussian(self, ridge: float = _RIDGE, floor: float = 1e-10, *, by_class: bool = False) -> "Mahalanobis":
        """Return the distance under one Gaussian, or under one for each class with their pooled covariance."""
        seen = self.counts > 0
        counts, sums = (each[seen] if by_class else each.sum(0, keepdim=True) for each in (self.counts, self.sums))
        means = sums / counts[:, None]
        covariance = (self.products - sums.T @ means) / counts.sum()
        identity = torch.eye(len(covariance), dtype=torch.float64)
        root = torch.linalg.cholesky(covariance + (ridge * covariance.diagonal().mean() + floor) * identity)
        whitener, centre = torch.linalg.solve_triangular(root, identity, upper=False).T, sums.sum(0) / counts.sum()
        return Mahalanobis(centre, whitener.contiguous(), (means - centre) @ whitener)


class Mahalanobis(nn.Module):
    """The squared distance to the nearest mean, in units of the rows' own spread in each direction."""

    centre: Tensor
    whitener: Tensor
    means: Tensor

    def __init__(self, centre: Tensor, whitener: Tensor, means: Tensor) -> None:
        super().__init__()
        for name, tensor in {"centre": centre, "whitener": whitener, "means": means}.items():
            self.register_buffer(name, tensor)

    def forward(self, rows: Tensor) -> Tensor:
        """Map ``(rows, size)`` to ``(rows,)``."""
        whitened = (rows - self.centre) @ self.whitener
        squared = whitened.square().sum(1)
        if len(self.means) == 1:
            return squared
        return squared + torch.addmm(self.means.square().sum(1), whitened, self.means.T, alpha=-2).amin(1)


class Distances(nn.Module):
    """Every distance that the guard uses. Vectors are scaled to unit length first (Müller and Hein, 2025).

    Without that, an input that excites nothing would lie near everything. Their lengths are judged on their own.
    """

    stored: Tensor
    centre: Tensor
    centred: Tensor
    squares: Tensor

    def __init__(self, stored: Tensor, gaussians: Sequence[Mahalanobis]) -> None:
        super().__init__()
        self.register_buffer("stored", stored)
        # Directions may all be nearly alike, and their distances would then be lost to rounding unless centred.
        self.register_buffer("centre", stored.mean(0), persistent=False)
        self.register_buffer("centred", stored - self.centre, persistent=False)
        self.register_buffer("squares", self.centred.square().sum(1), persistent=False)
        # Of the last features by class and overall, of the inner layers' log lengths, and of each inner layer.
        self.gaussians = nn.ModuleList(gaussians)

    def forward(self, last: Tensor, inner: Sequence[Tensor]) -> Tensor:
        """Return ``(rows, 3 + layers)``: two distances of the last features, then the lengths', then each layer's."""
        direction, thinned, lengths, units = _prepared(last.to(self.stored), [each.to(self.stored) for each in inner])
        by_class, overall, *others = self.gaussians
        direction = direction - self.centre
        gaps = torch.addmm(self.squares, direction, self.centred.T, alpha=-2)
        # Within a tight cluster these expanded squares cancel to rounding, so they only choose the neighbour.
        neighbour = self.centred[gaps.topk(NEIGHBOUR, largest=False).indices[:, -1]]
        # Taking away the distance from all rows leaves the directions that tell classes apart (Ren et al., 2021).
        found = [(direction - neighbour).norm(dim=1), by_class(thinned) - overall(thinned)]
        found += [gaussian(rows).sqrt() for gaussian, rows in zip(others, (lengths, *units), strict=True)]
        return torch.stack(found, 1)


class DistanceLearner:
    """Gathers what :class:`Distances` needs, batch by batch. It keeps a uniform sample of the last features."""

    def __init__(self, classes: int, stored_rows: int, generator: torch.Generator) -> None:
        self.classes, self.sample, self.moments = classes, Reservoir(stored_rows, generator), list[Moments]()

    def add(self, last: Tensor, inner: Sequence[Tensor], classes: Tensor | None) -> None:
        """Count in a batch, with the classes that the network gave it."""
        direction, thinned, lengths, units = _prepared(last, inner)
        if not self.moments:
            self.moments = [Moments(thinned.shape[1], self.classes), *(Moments(x.shape[1]) for x in (lengths, *units))]
        for index, (moments, rows) in enumerate(zip(self.moments, (thinned, lengths, *units), strict=True)):
            if rows.shape[1] != len(moments.products):
                raise ValueError("a layer's width changes between batches; pass layers whose width does not")
            moments.add(rows, None if index else classes)
        self.sample.add(direction)

    def distances(self) -> Distances:
        """Return the module, on the device and in the precision of the features."""
        last, lengths, *layers = self.moments
        gaussians = [last.gaussian(by_class=True), last.gaussian(), lengths.gaussian(0, _LENGTH_FLOOR)]
        stored = self.sample.rows()
        return Distances(stored, [*gaussians, *(each.gaussian() for each in layers)]).to(stored)


class Reservoir:
    """A uniform sample of a stream's rows: those with the largest of their random keys."""

    def __init__(self, size: int, generator: torch.Generator) -> None:
        self.size, self.generator = size, generator
        self.parts: list[Tensor] = []
        self.keys = torch.empty(0)

    def add(self, rows: Tensor) -> None:
        """Offer these rows."""
        self.parts.append(rows)
        self.keys = torch.cat([self.keys, torch.rand(len(rows), generator=self.generator)])
        if len(self.keys) > 2 * self.size:
            self.rows()

    def rows(self) -> Tensor:
        """Return the sample."""
        self.keys, kept = self.keys.topk(min(self.size, len(self.keys)))
        self.parts = [torch.cat(self.parts)[kept.to(self.parts[0].device)]]
        return self.parts[0]


def _prepared(last: Tensor, inner: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
    lengths = [each.norm(dim=1, keepdim=True).clamp_min(1e-12) for each in (last, *inner)]
    direction, *units = (each / length for each, length in zip((last, *inner), lengths, strict=True))
    return direction, direction[:, :: -(-last.shape[1] // _MAX_CLASS_FEATURES)], torch.cat(lengths[1:], 1).log(), units
