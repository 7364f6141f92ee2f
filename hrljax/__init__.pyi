from . import behaviours as behaviours
from . import confidence as confidence
from . import envs as envs
from . import offline as offline
from .core import MDP as MDP
from .core import Bernoulli as Bernoulli
from .core import Counts as Counts
from .core import Episodes as Episodes
from .core import OptionCounts as OptionCounts
from .core import OptionEpisodes as OptionEpisodes
from .core import Options as Options
from .core import OutcomeReward as OutcomeReward
from .core import Policy as Policy
from .core import Sparse as Sparse
from .core import Task as Task
from .core import batched as batched
from .core import stack as stack
from .planning import evaluate as evaluate
from .planning import occupancy as occupancy
from .planning import option_model as option_model
from .planning import solve as solve
from .sampling import simulate as simulate

__version__: str
