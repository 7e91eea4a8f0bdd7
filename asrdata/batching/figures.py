"""How good a plan is. A batch costs its rows times its longest row."""

from dataclasses import dataclass

import numpy as np

from asrdata.batching.plan import FILLER, Plan


@dataclass(frozen=True)
class Figures:
    steps: int
    padding: float  # 1 - real length / cost of all batches
    step_efficiency: float  # real length / (world size x the sum of each step's largest cost)
    largest_batch_cost: float
    largest_batch_rows: int
    mean_batch_rows: float
    fillers: int
    dropped: int
    halved_share: float


def step_costs(plan: Plan) -> np.ndarray:
    """Return the cost of every rank at every step, fillers included."""
    item_costs = plan.items.sizes.costs
    costs = plan.batches.rows * plan.batches.largest(item_costs)
    return np.where(plan.grid == FILLER, item_costs[plan.filler_item()], costs[plan.grid])


def measure(plan: Plan) -> Figures:
    batches, costs = plan.batches, step_costs(plan)
    real = float(plan.items.sizes.lengths[batches.order].sum())
    return Figures(
        steps=plan.steps,
        padding=max(1 - real / float(costs.sum()), 0.0),
        step_efficiency=real / (plan.world_size * float(costs.max(axis=1).sum())),
        largest_batch_cost=float(costs.max()),
        largest_batch_rows=int(batches.rows.max()),
        mean_batch_rows=float(batches.rows.mean()),
        fillers=int((plan.grid == FILLER).sum()),
        dropped=len(plan.items.rows) - len(batches.order),
        halved_share=batches.halved_share,
    )


def repeated_mates(first: Plan, second: Plan) -> float:
    """The share of an item's batch-mates in `first` that are so again in `second`, averaged over items."""
    plans = (first, second)
    copies = 1 + int(first.items.copies.max())
    names = [(plan.items.rows * copies + plan.items.copies)[plan.batches.order] for plan in plans]
    homes = [np.repeat(np.arange(len(plan.batches)), plan.batches.rows) for plan in plans]
    later_home = np.full(max(int(some.max()) for some in names) + 1, -1)
    later_home[names[1]] = homes[1]
    return mates_between(homes[0], later_home[names[0]])


def mates_between(homes: np.ndarray, later_homes: np.ndarray) -> float:
    """Compare each item's batch number in two epochs, -1 for absent. Items with no mate do not count."""
    mates = np.bincount(homes)[homes] - 1
    pairs = homes * (int(later_homes.max()) + 2) + later_homes + 1
    _, group, together = np.unique(pairs, return_inverse=True, return_counts=True)
    again = np.where(later_homes < 0, 0, together[group] - 1)
    return float((again[mates > 0] / mates[mates > 0]).mean()) if mates.any() else 0.0
