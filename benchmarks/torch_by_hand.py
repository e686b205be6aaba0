"""vgg and gpt against the same written for PyTorch by hand: channels last, torch.compile, fused Adam.

The two take turns in this process, and the median of their ratios counts.
"""

import os
import statistics
import time
from collections.abc import Callable

os.environ["KERAS_BACKEND"] = "stoker"

import torch
from torch import Tensor, nn
from torch.nn import functional

from stoker._tools.bench.workload import Workload
from stoker._tools.bench.workloads import WORKLOADS

ROUNDS, STEPS = 7, 4


def vgg() -> nn.Module:
    stack: list[nn.Module] = []
    for channels, filters in ((3, 32), (32, 64), (64, 128)):
        for width in (channels, filters):
            stack += [nn.Conv2d(width, filters, 3, padding=1), nn.ReLU()]
        stack.append(nn.MaxPool2d(2))
    head = nn.Flatten(), nn.Linear(2048, 256), nn.ReLU(), nn.Dropout(0.5), nn.Linear(256, 10)
    return nn.Sequential(*stack, *head).to(memory_format=torch.channels_last)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 3 * 128))
        self.merge = nn.Sequential(nn.Linear(128, 128), nn.Dropout(0.1))
        self.widen = nn.Sequential(
            nn.LayerNorm(128), nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128), nn.Dropout(0.1)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, 4, 32)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(query, key, value, dropout_p=0.1, is_causal=True)
        x = x + self.merge(heads.transpose(1, 2).flatten(2))
        return x + self.widen(x)


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(2000, 128), nn.Parameter(torch.zeros(128, 128))
        self.rest = nn.Sequential(*(Block() for _ in range(4)), nn.LayerNorm(128), nn.Linear(128, 2000))

    def forward(self, ids: Tensor) -> Tensor:
        return self.rest(self.tokens(ids) + self.positions).flatten(0, 1)


def epoch_in_torch(model: nn.Module, workload: Workload) -> Callable[[], None]:
    x, y = torch.tensor(workload.x), torch.tensor(workload.y).long()
    x = x.permute(0, 3, 1, 2) if x.ndim == 4 else x
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    loss_of = torch.compile(lambda x, y: functional.cross_entropy(model(x), y.flatten()))

    def epoch() -> None:
        for batch in zip(x.split(workload.batch_size), y.split(workload.batch_size), strict=True):
            optimizer.zero_grad()
            loss_of(*batch).backward()
            optimizer.step()

    return epoch


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) / STEPS


if __name__ == "__main__":
    for name, make in (("vgg", vgg), ("gpt", Gpt)):
        workload = WORKLOADS[name]().first(STEPS)
        by_hand = epoch_in_torch(make(), workload)
        _, *turns = [(seconds(workload.fit), seconds(by_hand)) for _ in range(ROUNDS + 1)]
        ours, theirs = (1e3 * statistics.median(times) for times in zip(*turns, strict=True))
        ratio = statistics.median(other / own for own, other in turns)
        print(f"{name}: {ours:.1f} ms a step, and {theirs:.1f} ms in PyTorch: {ratio:.2f}x")
