"""Import paths of earlier releases. Each gives the module that took its place."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_STUDIES = (
    *("active_learning", "causal", "cifar10", "comparison", "demonstrations", "image_scores", "image_training", "muon"),
    *("toy", "uci", "uci_baselines", "vadam_benchmarks", "vadam_exploration", "weight_space", "weight_space_uci"),
)
# A module that was split has several successors.
MOVED = {
    **{f"experiments.{name}": (f"experiments.studies.{name}",) for name in _STUDIES},
    "baselines.weight_posterior": ("optim.posterior", "baselines.bayes_by_backprop"),
    "estimators.classification_recipe": ("estimators.fit_classification",),
    "estimators.preprocessing": ("estimators.encoding",),
    "estimators.regression_recipe": ("estimators.fit_regression",),
    "estimators.schedule": ("estimators.settings", "training.steps"),
    "estimators.tuning": ("estimators.exact_gp",),
    "gp.arms": ("causal.arm_kernel",),
    "gp.likelihoods": ("outputs.functions",),
    "networks.arms": ("causal.arm_network",),
}


class _Finder(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname.startswith("vduq.") and fullname[5:] in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        successors = [importlib.import_module(f"vduq.{name}") for name in MOVED[module.__name__[5:]]]
        if len(successors) == 1:
            sys.modules[module.__name__] = successors[0]
        else:
            for successor in successors:
                vars(module).update({name: each for name, each in vars(successor).items() if not name.startswith("__")})


def install() -> None:
    """Let ``import`` find the old paths."""
    sys.meta_path.append(_Finder())
