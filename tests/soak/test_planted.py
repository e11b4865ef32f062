from tests.soak.planted import FAULTS, why_it_does_not_apply


def test_every_planted_fault_applies_to_the_source():
    assert {fault.name: why for fault in FAULTS if (why := why_it_does_not_apply(fault))} == {}
