"""Over random models and conversions: every planted fault is blamed, and nothing else is."""

import pytest

import tensorloupe
from tests.conversions import FAULTS, converted


def blamed(document):
    findings = (finding for finding in document["findings"] if finding["severity"] == "critical")
    return {name for finding in findings for name in finding["tensors"]}


@pytest.mark.parametrize("seed", [*range(40), 108, 1015])
def test_a_faithful_conversion_is_the_same_model_from_either_side(seed):
    case = converted(seed)
    for a, b in ((case.a, case.b), (case.b, case.a)):
        document = tensorloupe.compare(a, b).to_dict()
        assert document["verdict"] != "different", case.told


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("seed", range(100, 112))
def test_a_planted_fault_is_blamed_and_nothing_else(seed, fault):
    case = converted(seed, fault)
    document = tensorloupe.compare(case.a, case.b).to_dict()
    assert (document["verdict"], blamed(document)) == ("different", case.blamed), case.told


@pytest.mark.parametrize("seed", range(200, 224))
def test_training_is_no_fault_whatever_the_conversion(seed):
    case = converted(seed, trained=True)
    document = tensorloupe.compare(case.a, case.b).to_dict()
    assert (document["verdict"], blamed(document)) == ("different", set()), case.told
    paired = {pair["a"] for pair in document["pairs"]}
    assert paired >= {name for name in case.a if "_proj.weight" in name}, case.told
