"""Claims that no study covers."""

from vduq.experiments.scorecard.claim import Claim

_VADAM = "../notebooks/vadam_vs_adam.ipynb"
PAPER = [
    Claim(
        "Figure 2",
        "An unconstrained network collapses its features; a constrained one does not",
        "picture",
        shown_in="../notebooks/feature_collapse.ipynb",
    ),
    Claim("Table 1", "Softmax WRN on CIFAR-10: accuracy, and AUROC against SVHN", "96.2%, 0.932"),
    Claim("Table 1", "Ensemble of five", "96.6%, 0.967"),
    Claim("Table 1", "SNGP", "96.0%, 0.940"),
    Claim("Table 1", "DUQ", "94.6%, 0.940"),
    Claim("Table 1", "vDUQ without spectral normalisation", "96.2%, 0.937"),
    Claim("Table 1", "vDUQ", "95.6%, 0.958"),
    Claim("Section 5.3", "Normalising only the convolutions loses the gain in AUROC", "0.93"),
    Claim("Section 5.3", "SV-DKL and the convolutional GP are less accurate", "91%, 64.6%"),
    Claim("Section 5.3", "An epoch is barely slower than with a softmax output", "3%", shown_in="performance.md"),
    Claim("Figure 5", "Most batch-norm layers have a Lipschitz constant above 1", "95%, up to about 12"),
    Claim("Table 3", "Accuracy barely depends on the number of inducing points", "96.07% to 96.25%"),
    Claim("Table 2", "vDUQ's √PEHE on IHDP, deferring 10% at random and by uncertainty", "0.90, 0.53"),
    Claim("Table 2", "The same on IHDP Cov., deferring 50%", "1.82, 1.23"),
    Claim("Table 2", "The same on CEMNIST, deferring 50%", "0.16, 0.01"),
    Claim(
        "Proposition 1",
        "A map that reduces dimension is not bi-Lipschitz",
        "proof",
        shown_in="../notebooks/proposition_1.ipynb",
    ),
]
TALK = [
    Claim(
        "Adam vs Vadam", "Vadam's samples show the uncertainty of a logistic regression", "animation", shown_in=_VADAM
    ),
    Claim("Caveats", "Vadam needs small batches, and VOGN does better", "statement", shown_in=_VADAM),
    Claim("Australian", "Vadam is faster and more robust to the batch size than Bayes by Backprop", "picture"),
    Claim("MNIST", "Vadam is more robust to the prior's precision", "picture"),
    Claim("HalfCheetah", "Exploring with Vadam raises DDPG's reward", "5264 against 2860 and 2038"),
    Claim("Adult", "Adam overfits small training sets, and Vadam does not", "picture"),
    Claim("Local minima", "Vadam reaches flat minima where gradient descent sticks", "picture", shown_in=_VADAM),
]
