"""The works that a methods paragraph may cite: how the text names each, and its entry in the list."""

WORKS = {
    "Abril-Pla et al. 2023": "Abril-Pla O, Andreani V, Carroll C, et al. (2023). PyMC: a modern, and comprehensive "
    "probabilistic programming framework in Python. PeerJ Computer Science, 9, e1516.",
    "Bates et al. 2015": "Bates D, Mächler M, Bolker B, Walker S (2015). Fitting linear mixed-effects models "
    "using lme4. Journal of Statistical Software, 67(1), 1-48.",
    "Bell and McCaffrey 2002": "Bell RM, McCaffrey DF (2002). Bias reduction in standard errors for linear "
    "regression with multi-stage samples. Survey Methodology, 28(2), 169-181.",
    "Bergé et al. 2026": "Bergé L, Butts K, McDermott G (2026). Fast and user-friendly econometrics "
    "estimations: the R package fixest. arXiv:2601.21749.",
    "Cameron et al. 2008": "Cameron AC, Gelbach JB, Miller DL (2008). Bootstrap-based improvements for inference "
    "with clustered errors. The Review of Economics and Statistics, 90(3), 414-427.",
    "Cameron et al. 2011": "Cameron AC, Gelbach JB, Miller DL (2011). Robust inference with multiway clustering. "
    "Journal of Business & Economic Statistics, 29(2), 238-249.",
    "Driscoll and Kraay 1998": "Driscoll JC, Kraay AC (1998). Consistent covariance matrix estimation with "
    "spatially dependent panel data. The Review of Economics and Statistics, 80(4), 549-560.",
    "Halekoh et al. 2006": "Halekoh U, Højsgaard S, Yan J (2006). The R package geepack for generalized "
    "estimating equations. Journal of Statistical Software, 15(2), 1-11.",
    "Hoffman and Gelman 2014": "Hoffman MD, Gelman A (2014). The No-U-Turn sampler: adaptively setting path "
    "lengths in Hamiltonian Monte Carlo. Journal of Machine Learning Research, 15(1), 1593-1623.",
    "Liang and Zeger 1986": "Liang KY, Zeger SL (1986). Longitudinal data analysis using generalized linear "
    "models. Biometrika, 73(1), 13-22.",
    "MacKinnon and White 1985": "MacKinnon JG, White H (1985). Some heteroskedasticity-consistent covariance "
    "matrix estimators with improved finite sample properties. Journal of Econometrics, 29(3), 305-325.",
    "MacKinnon et al. 2023": "MacKinnon JG, Nielsen MØ, Webb MD (2023). Fast and reliable jackknife and bootstrap "
    "methods for cluster-robust inference. Journal of Applied Econometrics, 38(5), 671-694.",
    "Mammen 1993": "Mammen E (1993). Bootstrap and wild bootstrap for high dimensional linear models. "
    "The Annals of Statistics, 21(1), 255-285.",
    "Mancl and DeRouen 2001": "Mancl LA, DeRouen TA (2001). A covariance estimator for GEE with improved "
    "small-sample properties. Biometrics, 57(1), 126-134.",
    "Newey and West 1987": "Newey WK, West KD (1987). A simple, positive semi-definite, heteroskedasticity and "
    "autocorrelation consistent covariance matrix. Econometrica, 55, 703-708.",
    "Pedregosa et al. 2011": "Pedregosa F, et al. (2011). Scikit-learn: machine learning in Python. "
    "Journal of Machine Learning Research, 12, 2825-2830.",
    "R Core Team 2026": "R Core Team (2026). R: A Language and Environment for Statistical Computing. "
    "R Foundation for Statistical Computing, Vienna.",
    "Santos Silva and Tenreyro 2006": "Santos Silva JMC, Tenreyro S (2006). The log of gravity. "
    "The Review of Economics and Statistics, 88(4), 641-658.",
    "Vehtari et al. 2021": "Vehtari A, Gelman A, Simpson D, Carpenter B, Bürkner PC (2021). Rank-normalization, "
    "folding, and localization: an improved R-hat for assessing convergence of MCMC. Bayesian Analysis, "
    "16(2), 667-718.",
    "Webb 2014": "Webb MD (2014). Reworking wild bootstrap based inference for clustered errors. "
    "Queen's Economics Department Working Paper 1315.",
    "White 1980": "White H (1980). A heteroskedasticity-consistent covariance matrix estimator and a direct test "
    "for heteroskedasticity. Econometrica, 48, 817-838.",
    "Zeileis et al. 2020": "Zeileis A, Köll S, Graham N (2020). Various versatile variances: an object-oriented "
    "implementation of clustered covariances in R. Journal of Statistical Software, 95(1), 1-36.",
}

SOFTWARE = {
    "R": "R Core Team 2026",
    "fixest": "Bergé et al. 2026",
    "sandwich": "Zeileis et al. 2020",
    "geepack": "Halekoh et al. 2006",
    "lme4": "Bates et al. 2015",
    "pymc": "Abril-Pla et al. 2023",
    "scikit-learn": "Pedregosa et al. 2011",
}
