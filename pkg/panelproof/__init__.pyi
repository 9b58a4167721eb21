# The one list of public names. Editors read it, and __init__.py loads each name from it on first use.
from . import errors as errors
from .data.panel import Panel as Panel
from .data.reading import read_panel as read_panel
from .errors import PanelproofError as PanelproofError
from .errors import PanelproofWarning as PanelproofWarning
from .inference.audit import audit as audit
from .inference.bayes import bayes as bayes
from .inference.bayes import bayes_priors as bayes_priors
from .inference.bootstrap import wild_bootstrap as wild_bootstrap
from .inference.gee import gee as gee
from .inference.glmm import glmm as glmm
from .inference.lasso import lasso_select as lasso_select
from .inference.linear import feols as feols
from .inference.linear import fepois as fepois
from .inference.linear import lsdv as lsdv
from .inference.side_by_side import side_by_side as side_by_side
from .predict.board import load as load
from .predict.comparison import compare as compare
from .predict.splits import RandomSplit as RandomSplit
from .predict.splits import RollingSplit as RollingSplit
from .predict.splits import TimeSplit as TimeSplit
from .predict.splits import UnitSplit as UnitSplit
from .predict.splits import UnitTimeSplit as UnitTimeSplit
from .report.coefficients import coefplot as coefplot
from .report.tables import table as table
from .results.described import methods as methods
from .subpackages import datasets as datasets
from .subpackages import deep as deep

__version__: str
