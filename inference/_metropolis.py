"""Turns weighted proposals into posterior draws."""

import numpy as np


def independence_chains(log_weights: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Which proposal each Metropolis chain (chain, step) holds, given exponential `slack`."""
    chains, held = np.arange(len(slack)), np.zeros(slack.shape, int)
    held[:, 0] = (log_weights + slack)[:, :8].argmax(1)  # so that none starts on a stray draw
    for step in range(1, slack.shape[1]):
        accept = log_weights[:, step] + slack[:, step] > log_weights[chains, held[:, step - 1]]
        held[:, step] = np.where(accept, step, held[:, step - 1])
    return held
