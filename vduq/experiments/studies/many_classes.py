"""The head's defaults on CLINC150's 150 intents, against logistic regression, on frozen MiniLM features."""

import time
from functools import cache

import torch
from torch import Tensor, nn

from vduq import datasets, metrics
from vduq.experiments.records import Configuration, Outcome
from vduq.experiments.runner import Context
from vduq.experiments.studies import pretrained
from vduq.model import VDUQ
from vduq.predictions import ClassificationPrediction
from vduq.training import fit

VERSION = 1
SCALES = ("book",)
LIBRARIES = ("transformers",)
NAMES = {"logistic": "Logistic regression, tuned", "vduq": "vDUQ, defaults"}
Rows = tuple[Tensor, Tensor]


def configurations(scale: str) -> list[Configuration]:
    """Return every run of the study. Logistic regression is convex, so it needs one seed."""
    runs = [{"problem": "clinc150", "method": "vduq", "seed": seed, "epochs": 30} for seed in range(3)]
    return [{"problem": "clinc150", "method": "logistic", "seed": 0}, *runs]


def run(configuration: Configuration, context: Context) -> Outcome:
    """Fit one head to all training requests, and score it on the test ones."""
    (x, y), validation, (x_test, y_test) = (features(split) for split in ("train", "validation", "test"))
    started = time.process_time()
    if configuration["method"] == "logistic":
        prediction = ClassificationPrediction.from_draws(
            logistic_regression((x, y), validation)(x_test).detach().softmax(1)[None], torch.zeros(len(y_test))
        )
    else:
        model = VDUQ.from_data(nn.Identity(), x, y, task="classification").to(context.device)
        fit(model, x, y, epochs=configuration["epochs"], validation=validation, progress=False)
        prediction = model.predict(x_test)  # type: ignore[assignment]
    scores = {each.__name__: each(prediction, y_test) for each in (metrics.accuracy, metrics.nll)}
    return Outcome(scores | {"seconds": time.process_time() - started}, {"train": len(y), "test": len(y_test)})


@cache
def features(split: str) -> Rows:
    """Return MiniLM's mean over each request's tokens, and the intents."""
    texts, labels = pretrained.by_length(*datasets.clinc150(split))
    return pretrained.embedded(pretrained.minilm(), pretrained.text_loader(texts, labels)), labels


def logistic_regression(train: Rows, validation: Rows) -> nn.Linear:
    """Return scikit-learn's fit as a layer, with the penalty that has the lowest validation loss."""
    from sklearn.linear_model import LogisticRegression

    (x, y), layers = (each.cpu() for each in train), []
    solver = LogisticRegression(max_iter=1000, warm_start=True)
    for inverse_penalty in (0.01, 0.1, 1, 10):
        solver.set_params(C=inverse_penalty).fit(x, y)
        layers.append(nn.Linear(*solver.coef_.shape[::-1]))
        layers[-1].load_state_dict({"weight": torch.tensor(solver.coef_), "bias": torch.tensor(solver.intercept_)})
    x, y = (each.cpu() for each in validation)
    return min(layers, key=lambda layer: nn.functional.cross_entropy(layer(x), y).item()).to(train[0].device)
