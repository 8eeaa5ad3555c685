from .conjugate import closed_form as closed_form
from .laplace_adapter import laplace as laplace
from .lumpy.evidence import LumpyChains as LumpyChains
from .lumpy.step import LumpyStep as LumpyStep
from .per_component import component_laplace as component_laplace
from .results import Posterior as Posterior
from .samplers import nuts as nuts
from .samplers import smc as smc
