# The public names. Editors read this file, and so does lazy_loader as the package loads.

import pmbandit.agents.schedules
import pmbandit.simulation.beds

from . import backends as backends
from . import models as models
from . import plots as plots
from . import stopping as stopping
from .agents.base import Agent as Agent
from .agents.bayesian import BayesianAgent as BayesianAgent
from .agents.bayesian_policies import BayesUCB as BayesUCB
from .agents.bayesian_policies import EvenSplit as EvenSplit
from .agents.bayesian_policies import InformationDirected as InformationDirected
from .agents.bayesian_policies import ThompsonSampling as ThompsonSampling
from .agents.bayesian_policies import TopTwo as TopTwo
from .agents.frequentist import KLUCB as KLUCB
from .agents.frequentist import UCB as UCB
from .agents.frequentist import UCBV as UCBV
from .agents.frequentist import EmpiricalKLUCB as EmpiricalKLUCB
from .agents.frequentist import EpsilonGreedy as EpsilonGreedy
from .agents.frequentist import Softmax as Softmax
from .agents.frequentist import UCBTuned as UCBTuned
from .agents.linucb import LinUCB as LinUCB
from .agents.loading import editing as editing
from .agents.loading import load as load
from .agents.profitable import Profitable as Profitable
from .analysis.calibration import check_calibration as check_calibration
from .analysis.comparison import compare_backends as compare_backends
from .analysis.offpolicy import evaluate as evaluate
from .analysis.planning import calibrate_stop as calibrate_stop
from .analysis.planning import operating_characteristics as operating_characteristics
from .arms import factorial as factorial
from .backends.gibbs import AlbertChib as AlbertChib
from .backends.sun import TruncatedMultivariateNormal as TruncatedMultivariateNormal
from .backends.sun import UnifiedSkewNormal as UnifiedSkewNormal
from .design import design_matrix as design_matrix
from .errors import NoAdmissibleArm as NoAdmissibleArm
from .errors import SampleCollapsed as SampleCollapsed
from .errors import SamplingBudgetExceeded as SamplingBudgetExceeded
from .errors import SamplingWarning as SamplingWarning
from .errors import UnknownUnit as UnknownUnit
from .errors import UnsupportedModel as UnsupportedModel
from .live.experiment import Experiment as Experiment
from .reporting.page import report as report
from .simulation.environment import Environment as Environment
from .simulation.runner import simulate as simulate
from .storage import SaveConflict as SaveConflict

beds = pmbandit.simulation.beds
schedules = pmbandit.agents.schedules
__version__: str
