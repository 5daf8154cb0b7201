import pytest

from edgeproof_runners.adb.health import Health, caveats
from tests.runners.adb.fake_phone import BATTERY, THERMAL

COOL = THERMAL.format(status=0)


def test_current_temperatures_are_read_and_not_cached_ones_or_the_batterys_volts():
    """Types 6 to 8 are BCL_VOLTAGE, BCL_CURRENT and BCL_PERCENTAGE in AOSP's Temperature.java."""
    assert Health.parse(THERMAL.format(status=2), BATTERY) == Health(
        thermal_status=2,
        temperatures_c={"G3D": 38.5, "VIRTUAL-SKIN": 31.25},
        battery_percent=83,
        battery_c=29.4,
        plugged_in=True,
        overridden=False,
    )


@pytest.mark.parametrize(
    ("thermal", "battery", "caveat"),
    [
        ("Can't find service: thermalservice\n", BATTERY, "no thermal status"),
        (COOL.replace("Override: false", "Override: true"), BATTERY, "overridden"),
        (COOL, f"  (UPDATES STOPPED -- use 'reset' to restart)\n{BATTERY}", "overridden"),
    ],
    ids=["old_android", "thermal_override", "battery_override"],
)
def test_a_state_that_proves_nothing_is_pointed_out(thermal, battery, caveat):
    (said,) = caveats(Health.parse(COOL, BATTERY), Health.parse(thermal, battery))
    assert caveat in said
