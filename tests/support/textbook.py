"""The panels of the textbooks, under the names that the references use."""

import numpy as np

import panelproof as pp


def grunfeld():
    return pp.datasets.load("plm::Grunfeld", unit="firm")


def employment():
    frame = pp.datasets.load("plm::EmplUK", unit="firm").data
    logs = {"n": "emp", "w": "wage", "k": "capital", "ys": "output"}
    return pp.Panel(frame.assign(**{new: np.log(frame[old]) for new, old in logs.items()}), "firm", "year")
