"""When a chain has run long enough."""

import numpy as np

from idealobs.inference.lumpy.bridge import Trace
from idealobs.inference.lumpy.chain import Chain
from idealobs.inference.lumpy.glider import Glider

IMBALANCE = 1.5  # further than this from its balance, a chain has hardly seen one hypothesis
STOPPING_BIAS = 1.15  # stopping when the error looks small favours errors that look too small
UNSEEN_SWEEPS = 4  # a mode that was never visited may deserve about this many sweeps


def settle(chain: Chain | Glider, aim: float, most_sweeps: float) -> tuple[Trace, float, float]:
    """Tune the chain, and run it until its error meets the aim or its effort the limit."""
    effort = 1
    while True:
        chain.warm_up(effort)
        trace = chain.sample(chain.first_sweeps * effort)
        blocks = len(trace.log_ratio) / (chain.first_sweeps * effort)
        while True:
            log_lr, error = trace.estimate()
            sweeps = len(trace.log_ratio) / blocks
            error = np.hypot(STOPPING_BIAS * error, UNSEEN_SWEEPS / sweeps)
            if (imbalance := abs(log_lr - trace.balance)) > IMBALANCE:
                error = max(error, imbalance)
            if error <= aim or chain.sweeps >= most_sweeps:
                return trace, log_lr, error
            if imbalance > IMBALANCE:
                break
            more = sweeps * min(max(1.2 * (error / aim) ** 2 - 1, 0.3), 1.5)
            trace = trace.extended(chain.sample(int(more)))
        effort *= 2
