# The one list of public names. Editors read it, and __init__.py loads each name from it on first use.
from . import errors as errors
from .auditing import audit as audit
from .data.panel import Panel as Panel
from .data.reading import read_panel as read_panel
from .effects.likelihood_ratio import lr_test as lr_test
from .effects.margins import margins as margins
from .effects.means import means as means
from .effects.side_by_side import side_by_side as side_by_side
from .errors import PanelproofError as PanelproofError
from .errors import PanelproofWarning as PanelproofWarning
from .estimators.bayes.api import bayes as bayes
from .estimators.bayes.api import bayes_priors as bayes_priors
from .estimators.classic.api import first_difference as first_difference
from .estimators.did.api import did as did
from .estimators.did.bacon import bacon as bacon
from .estimators.feglm.api import feglm as feglm
from .estimators.gee.api import gee as gee
from .estimators.lasso.api import lasso_select as lasso_select
from .estimators.linear.api import feols as feols
from .estimators.linear.api import fepois as fepois
from .estimators.linear.api import lsdv as lsdv
from .estimators.linear.bootstrap import wild_bootstrap as wild_bootstrap
from .estimators.mixed.api import glmm as glmm
from .loading import load as load
from .predict.comparison import compare as compare
from .predict.splitting.splits import RandomSplit as RandomSplit
from .predict.splitting.splits import RollingSplit as RollingSplit
from .predict.splitting.splits import TimeSplit as TimeSplit
from .predict.splitting.splits import UnitSplit as UnitSplit
from .predict.splitting.splits import UnitTimeSplit as UnitTimeSplit
from .report.coefficients import coefplot as coefplot
from .report.tables import table as table
from .results.described import methods as methods
from .subpackages import datasets as datasets
from .subpackages import deep as deep

__version__: str
