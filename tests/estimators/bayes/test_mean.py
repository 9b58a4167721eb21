"""A posterior's `mean` has a row for each draw."""

import numpy as np

from panelproof.estimators.common.prediction import Request, read_request


def test_the_mean_under_each_draw(simulate, short_run):
    frame = simulate("poisson", units=12)
    post = short_run("y ~ x + (1 | id)", frame, family="poisson", draws=40, tune=40)
    known = post.mean(read_request(post, Request(frame))[0], post.parameters)
    np.testing.assert_allclose(known.mean(axis=0), post.predict(frame))
    intercept, slope, sd = post.draws.to_numpy().T[:, :, None]
    new = post.mean(read_request(post, Request(frame, population=True))[0], post.parameters)
    np.testing.assert_allclose(new, np.exp(intercept + slope * frame["x"].to_numpy() + sd**2 / 2))
