"""The default posterior: its temperature, its batch size, and that it learns as Adam does."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import vduq
from tests.optim.test_accumulation import Problem, hugging_face_run, lightning_run
from tests.optim.test_updates import one_step
from vduq._utils import seeding
from vduq.experiments.studies import vadam_defaults
from vduq.optim import VOGN, Vadam, Vprop, draws


@pytest.mark.parametrize("kind", [Vadam, Vprop, VOGN])
def test_the_temperature_follows_the_rows_per_trainable_weight(kind):
    first, second, frozen = (torch.zeros(size, requires_grad=size < 1000) for size in (150, 50, 1000))
    groups = [{"params": [first, frozen]}, {"params": [second], "temperature": 0.25}]
    optimizer = kind(groups, num_data=100)
    assert [each[0].item() for each in optimizer.posterior_std()] == pytest.approx([0.1, 0, 0.5])
    optimizer.add_param_group({"params": [torch.zeros(3800, requires_grad=True)]})
    frozen.requires_grad_()
    assert [each[0].item() for each in optimizer.posterior_std()] == pytest.approx([0.02, 0.02, 0.5, 0.02])
    assert kind([first], num_data=10**6).posterior_std()[0][0] == 1
    assert kind([first], num_data=100, published=True).posterior_std()[0][0] == 1


def test_a_default_step_by_hand():
    mean, std, _ = one_step(Vadam, num_data=10, prior_precision=5.0, batch_size=4)
    assert (mean, std) == pytest.approx((2 - 0.005 * 4 / (3 + 0.5), (0.2 / (10 * 4 * 9 + 5)) ** 0.5))


def test_damping_bounds_vogns_step_where_the_curvature_is_small():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    optimizer = VOGN(layer.parameters(), num_data=10**12, beta=0)
    optimizer.step(layer, torch.full((1, 1), 1e-3), torch.zeros(1), lambda output, _: output.mean())
    assert layer.weight.item() == pytest.approx(-0.02 * 1e-3 / (1e-6 + 1e-3))


def rows_assumed(optimizer):
    """Read B from the variance T / (N B s + 1)."""
    group = optimizer.param_groups[0]
    curvature = optimizer.state[group["params"][0]]["curvature"]
    return ((group["temperature"] / optimizer.posterior_std()[0] ** 2 - 1) / group["num_data"] / curvature).mean()


@pytest.mark.parametrize(
    ("options", "size", "loader", "expected"),
    [({}, 12, False, 12), ({}, 12, True, 12), ({}, 1000, False, 240), ({"batch_size": 5}, 12, False, 5)],
)
def test_fit_supplies_the_batch_size_unless_it_was_given(options, size, loader, expected):
    problem = Problem()
    optimizer = Vadam(problem.parameters(), 240, **options)
    data = [DataLoader(TensorDataset(problem.x, problem.y), size)] if loader else [problem.x, problem.y]
    vduq.fit(problem, *data, batch_size=7 if loader else size, epochs=1, optimizer=optimizer, progress=False)
    assert rows_assumed(optimizer) == pytest.approx(expected, rel=1e-3)


def test_the_trainers_supply_the_rows_of_a_whole_step(tmp_path):
    module = lightning_run(Vadam, tmp_path, 1, optimizer_options={"published": False}, accumulate_grad_batches=2)
    assert rows_assumed(module.variational) == pytest.approx(2 * 48, rel=1e-3)
    problem = Problem()
    optimizer, rows = Vadam(problem.parameters(), 240), [{"x": x, "labels": x[0]} for x in problem.x]
    sizes = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 4}
    hugging_face_run(problem, optimizer, rows, tmp_path, max_steps=1, save_strategy="no", **sizes)
    assert rows_assumed(optimizer) == pytest.approx(12, rel=1e-3)


def test_a_new_batch_size_leaves_the_posterior_as_it_is():
    problem = Problem()
    optimizer = Vprop(problem.parameters(), 240, beta=1 - 1e-9, initial_precision=400.0, temperature=1)
    assert optimizer.posterior_std()[0].mean() == pytest.approx(0.05)
    vduq.fit(problem, problem.x, problem.y, batch_size=120, epochs=1, optimizer=optimizer, progress=False)
    assert optimizer.posterior_std()[0].mean() == pytest.approx(0.05, rel=1e-3)


def test_the_defaults_learn_the_digits_as_adam_does_and_keep_some_uncertainty():
    problem, found = vadam_defaults.TUNED_ON["digits"], {}
    train, _, test = vadam_defaults.split(problem)
    for method in ("adam", "vadam", "own_loop", "vprop", "vogn", "published"):
        with seeding.seeded(0):
            found[method] = vadam_defaults.scores(vadam_defaults.trained(problem, train, method, 128), *test)
    adam = found.pop("adam")
    assert adam["score"] > 90 and found.pop("published")["score"] < 50
    for scores in found.values():
        assert scores["score"] > adam["score"] - 2 and scores["nll"] < adam["nll"] and scores["epistemic"] > 0.01


@pytest.mark.parametrize("kind", [Vadam, Vprop, VOGN])
def test_adams_arguments_are_refused_where_they_would_mean_something_else(kind):
    weights = [torch.zeros(2, requires_grad=True)]
    with pytest.raises(ValueError, match="Pass a learning rate as lr="):
        kind(weights, 1e-3)
    with pytest.raises(ValueError, match="set prior_precision"):
        kind([{"params": weights, "weight_decay": 0.01}], 100)


def descend(optimizer, loss, batches):
    for rows in batches:
        optimizer.zero_grad()
        with optimizer.sample_weights():
            loss(rows).backward()
        optimizer.step()


@pytest.mark.parametrize("kind", [Vadam, Vprop])
def test_a_limit_that_every_gradient_passes_does_not_slow_the_steps_and_a_spike_is_still_cut(kind):
    ends = []
    for limit in (None, 1e-3):
        with seeding.seeded(0):
            weight = torch.zeros(1, requires_grad=True)
            optimizer = kind([weight], 10**6, max_grad_norm=limit)
            descend(optimizer, lambda _, weight=weight: (weight - 100).square().sum(), range(50))
            before = weight.item()
            descend(optimizer, lambda _, weight=weight: -1e6 * weight.sum(), range(1))
        ends.append((before, weight.item() - before))
    assert ends[1][0] == pytest.approx(ends[0][0]) and 0 < ends[1][1] < ends[0][1] / 100


def test_the_first_gradients_are_forgotten_so_that_a_second_lot_counts_as_much():
    with seeding.seeded(0):
        x, weight = torch.randn(2, 500, 3), torch.zeros(3, requires_grad=True)
        y = x.sum(2) * torch.tensor([[2.0], [2.4]]) + torch.randn(2, 500)
        optimizer, widths = Vadam([weight], 500, batch_size=25), []
        for inputs, targets in zip(x, y, strict=True):
            batches = ((inputs[rows], targets[rows]) for rows in torch.randint(500, (1500, 25)))
            descend(optimizer, lambda rows: (rows[0] @ weight - rows[1]).square().mean() / 2, batches)
            optimizer.consolidate(num_data=500)
            widths.append(optimizer.posterior_std()[0])
    precision = x.flatten(0, 1).T @ x.flatten(0, 1) + torch.eye(3)
    exact = torch.linalg.solve(precision, x.flatten(0, 1).T @ y.flatten())
    torch.testing.assert_close(weight.data, exact, atol=0.08, rtol=0)
    assert (widths[0] * (x[0].square().sum(0) + 1).sqrt()).mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("trainer", ["fit", "lightning", "hugging face"])
def test_a_last_batch_of_two_rows_leaves_the_posterior_as_wide(trainer, tmp_path):
    import lightning

    from vduq.optim.lightning import VariationalCallback

    problem, size = Problem(), 34
    precision = problem.x.T @ problem.x + torch.eye(8)
    problem.weight.data = torch.linalg.solve(precision, problem.x.T @ problem.y)
    optimizer = Vadam(problem.parameters(), 240, temperature=1)
    with seeding.seeded(0):
        if trainer == "fit":
            vduq.fit(problem, problem.x, problem.y, batch_size=size, epochs=40, optimizer=optimizer, progress=False)
        elif trainer == "lightning":
            module = lightning.LightningModule()
            module.problem, module.configure_optimizers = problem, lambda: optimizer
            module.training_step = lambda batch, *_: problem.loss(*batch)
            quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
            lightning.Trainer(max_epochs=40, accelerator="cpu", callbacks=[VariationalCallback()], **quiet).fit(
                module, DataLoader(TensorDataset(problem.x, problem.y), size, shuffle=True)
            )
        else:
            rows = [{"x": x, "labels": y} for x, y in zip(problem.x, problem.y, strict=True)]
            sizes = {"per_device_train_batch_size": size // 2, "gradient_accumulation_steps": 2}
            hugging_face_run(problem, optimizer, rows, tmp_path, num_train_epochs=40, save_strategy="no", **sizes)
    problem.assert_posterior(optimizer)


def test_an_interruption_while_the_means_are_put_back_leaves_no_draw(monkeypatch):
    weights = [torch.zeros(2, requires_grad=True) for _ in range(2)]

    def interrupted(values):
        monkeypatch.undo()
        draws._swap({weights[0]: values[weights[0]]})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), Vadam(weights, 100).sample_weights():
        monkeypatch.setattr(draws, "_swap", interrupted)
    assert not torch.cat(weights).any()
