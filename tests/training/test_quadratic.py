import copy

import pytest
import torch

import tuckerops as tk
from tuckerops.training import adam

MODELS = {
    "tucker": lambda **where: tk.TuckerNet(2, 2, 3, 2, **where),
    "no bias": lambda **where: tk.TuckerNet(2, 2, 3, 2, bias=False, **where),
    "pinet": lambda **where: tk.PiNet(2, 2, 3, 4, **where),
    "poly": lambda **where: tk.PolyNet(2, 2, 3, **where),
}


@pytest.fixture
def forms(monkeypatch):
    """What `quadratic_form` returned for each run of Adam."""
    seen, original = [], adam.quadratic_form
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(adam, "quadratic_form", lambda *a: seen.append(original(*a)) or seen[-1])
    return seen


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("on_a_circle", [False, True])
def test_adam_takes_the_same_steps_as_on_the_samples(make, on_a_circle, forms):
    torch.manual_seed(0)
    x = torch.randn(500, 2, dtype=torch.float64)
    x = 3 + (x / x.norm(dim=1, keepdim=True) if on_a_circle else x)
    y = torch.stack([x[:, 0].sin(), 100 * x.prod(dim=1)], dim=1)
    model = make(dtype=torch.float64)
    twin = copy.deepcopy(model)
    found = tk.fit(model, x, y, optimizer="adam", steps=120, lr=1e-3)
    with tk.plan("contract"):
        expected = tk.fit(twin, x, y, optimizer="adam", steps=120, lr=1e-3)
    assert [form is not None for form in forms] == [True, False]
    assert found.history == pytest.approx(expected.history, rel=1e-7)
    torch.testing.assert_close(model(x), twin(x), rtol=1e-6, atol=1e-6)


def test_an_exact_fit_is_not_lost_to_cancellation(forms):
    torch.manual_seed(0)
    x = torch.rand(500, 2, dtype=torch.float64)
    y = x.prod(dim=1, keepdim=True) - x[:, :1] ** 2
    report = tk.fit(tk.PolyNet(2, 1, 2, dtype=torch.float64), x, y, optimizer="adam", steps=3000)
    assert forms[0] is not None
    assert report.loss < 1e-20
