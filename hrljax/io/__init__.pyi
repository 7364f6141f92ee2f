from .gym import from_gymnasium as from_gymnasium
from .gym import to_gymnasium as to_gymnasium
from .matrices import from_mdptoolbox as from_mdptoolbox
from .matrices import from_quantecon as from_quantecon
from .matrices import from_scipy as from_scipy
from .saving import Saved as Saved
from .saving import load as load
from .saving import save as save
