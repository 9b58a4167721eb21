# The one list of public names. Editors read it, and __init__.py loads each name from it on first use.
from panelproof.data.panel import Panel as Panel
from panelproof.data.reading import read_panel as read_panel
from panelproof.errors import PanelproofError as PanelproofError
from panelproof.errors import PanelproofWarning as PanelproofWarning
from panelproof.inference.audit import audit as audit
from panelproof.inference.bayes import bayes as bayes
from panelproof.inference.bayes import bayes_priors as bayes_priors
from panelproof.inference.bootstrap import wild_bootstrap as wild_bootstrap
from panelproof.inference.gee import gee as gee
from panelproof.inference.glmm import glmm as glmm
from panelproof.inference.lasso import lasso_select as lasso_select
from panelproof.inference.linear import feols as feols
from panelproof.inference.linear import fepois as fepois
from panelproof.inference.linear import lsdv as lsdv
from panelproof.inference.side_by_side import side_by_side as side_by_side
from panelproof.predict.board import load as load
from panelproof.predict.comparison import compare as compare
from panelproof.predict.splits import RandomSplit as RandomSplit
from panelproof.predict.splits import RollingSplit as RollingSplit
from panelproof.predict.splits import TimeSplit as TimeSplit
from panelproof.predict.splits import UnitSplit as UnitSplit
from panelproof.predict.splits import UnitTimeSplit as UnitTimeSplit
from panelproof.report.coefficients import coefplot as coefplot
from panelproof.report.tables import table as table
from panelproof.results.described import methods as methods
from panelproof.subpackages import datasets as datasets
from panelproof.subpackages import deep as deep

from . import errors as errors

__version__: str
