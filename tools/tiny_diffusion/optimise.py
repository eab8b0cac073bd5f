"""The training loop that all three models share."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

WARM_UP_STEPS = 20
REPORTS = 10
MOMENTUM = 0.9


def minimise(
    name: str, model: nn.Module, loss_of_batch: Callable[[], Tensor], steps: int, rate: float
) -> None:
    """Trains the matrices with Muon, which needs far fewer steps than Adam, and the rest with Adam.

    `torch.optim.Muon` takes no convolutions and works in bfloat16, which is slow on most CPUs.
    """
    matrices: dict[torch.Size, list[Tensor]] = defaultdict(list)
    others = []
    for key, parameter in model.named_parameters():
        if key.endswith("weight") and parameter.ndim > 1:
            matrices[parameter.shape].append(parameter)
        else:
            others.append(parameter)
    momenta = {shape: torch.zeros(len(group), *shape) for shape, group in matrices.items()}
    adam = torch.optim.Adam(others, betas=(MOMENTUM, 0.99), fused=True)

    losses = []
    for step in range(1, steps + 1):
        model.zero_grad()
        loss = loss_of_batch()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        rate_now = rate * min(step / WARM_UP_STEPS, 1.0, 1.5 * (1 - (step - 1) / steps))
        adam.param_groups[0]["lr"] = rate_now
        adam.step()
        for shape, group in matrices.items():
            _muon_step(group, momenta[shape], rate_now)

        losses.append(loss.item())
        if step % (steps // REPORTS) == 0:
            print(f"{name}: step {step}/{steps}, loss {sum(losses) / len(losses):.5f}", flush=True)
            losses.clear()


@torch.no_grad()
def _muon_step(weights: list[Tensor], momentum: Tensor, rate: float) -> None:
    """Updates weights of one shape together, as small operations cost more than their sums."""
    gradients = torch.stack([torch.zeros_like(w) if w.grad is None else w.grad for w in weights])
    momentum.lerp_(gradients, 1 - MOMENTUM)
    updates = _orthogonalised(gradients.lerp(momentum, MOMENTUM).flatten(2))
    size = 0.2 * max(updates.shape[1:]) ** 0.5  # that of Adam's updates
    for weight, update in zip(weights, updates, strict=True):
        weight.sub_(update.view_as(weight), alpha=rate * size)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Brings every singular value near to one, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT.contiguous()
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
