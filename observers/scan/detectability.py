"""The ideal observer's d′ at each site, by the quickest route that is good enough there."""

from collections.abc import Sequence

import numpy as np

from idealobs.inference.scan.fourier import locally_fourier
from idealobs.inference.scan.full import full_solve
from idealobs.inference.scan.results import Detectabilities
from idealobs.models.patients.slices import LesionSite
from idealobs.models.scan.scan import Scan
from idealobs.models.scan.scout import reach_mm

TOLERANCE = 0.02  # of d′
SOLVE_WITHIN = 0.25  # of the tolerance


def ideal_detectability(
    scan: Scan, sites: Sequence[LesionSite], tolerance: float = TOLERANCE
) -> Detectabilities:
    """`tolerance` is the relative error above which the full solve takes over.

    Both routes are linear in the texture. The error includes what that leaves out.
    """
    d, error, method = locally_fourier(scan, sites)
    if doubtful := np.flatnonzero(error / tolerance > d).tolist():
        within = SOLVE_WITHIN * min(tolerance, TOLERANCE)
        solved = full_solve(scan, [sites[k] for k in doubtful], within)
        d[doubtful], error[doubtful] = solved.d, solved.error
        method = tuple(solved.method[0] if k in doubtful else m for k, m in enumerate(method))
    swing = scan.texture_depth(np.array(2 * reach_mm(scan.patient)))
    return Detectabilities(d, error + d * swing**2 / 4, method)
