"""The built-in studies of SPECT, MRI and a denoiser answer their questions."""

import pytest

from idealobs.studies import differences, processing_differences, read_study, run_study, summarise


@pytest.mark.parametrize("name", ["collimator", "mri", "denoiser"])
def test_each_can_be_run_without_any_file(name):
    study = read_study(name)
    study.check()
    assert {system for system, _ in study.pairs} == set(study.systems)


@pytest.mark.long
def test_the_best_collimator_is_neither_the_sharpest_nor_the_most_sensitive():
    pairs = differences(run_study(read_study("collimator")), "learned")
    leads = pairs[(pairs["better"] == "general purpose") & (pairs["p_holm"] < 0.05)]
    assert len(leads) == 3


@pytest.mark.long
def test_more_samples_and_more_coils_each_help():
    full, eight, one = summarise(run_study(read_study("mri")))["auc"]
    assert full > eight > one


@pytest.mark.long
def test_the_denoiser_costs_the_linear_observer_most():
    learned, hotelling = processing_differences(run_study(read_study("denoiser"))).itertuples()
    assert hotelling.high < learned.low and learned.high < 0
