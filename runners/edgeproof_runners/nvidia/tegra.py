"""A Jetson's identity and power mode, and what tegrastats says while it works."""

import re
from statistics import fmean
from typing import Any

DESCRIBE = r"""
echo "board=$(tr -d '\0' </proc/device-tree/model)"
echo "l4t=$(head -n 1 /etc/nv_tegra_release)"
echo "power_mode=$(PATH=$PATH:/usr/sbin nvpmodel -q | sed -n 's/^NV Power Mode: //p')"
for clock in /sys/class/devfreq/*; do
  [ -r "$clock/max_freq" ] &&
    echo "${clock##*/}_range_hz=$(cat "$clock/min_freq")-$(cat "$clock/max_freq")"
done
exit 0
"""
"""A shell script that needs no root. Clocks are pinned where a range's ends are equal."""

MONITOR = "tegrastats --interval 100 --logfile tegrastats.log >/dev/null 2>&1 &"

_THROTTLING_C = 99  # Where Orin's software throttling begins.
_ENGINE = re.compile(r"(GR3D|NVDLA\d|EMC)(?:_FREQ)? (?:(\d+)%|(?=@))(?:@\[?(\d+))?")
_ENGINE_NAMES = {"GR3D": "gpu", "EMC": "memory"}


def description(output: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in output.splitlines())
    return {key: value.strip() for key, _, value in pairs if value.strip()}


def readings(tegrastats: str) -> dict[str, Any]:
    """The peak temperature and clocks, and the mean power while the GPU or a DLA was busy."""
    lines = tegrastats.split("\n")[:-1]  # The last may be cut short.
    busy = [line for line in lines if _is_busy(line)] or lines
    state: dict[str, Any] = {}
    if temperatures := temperatures_c(tegrastats):
        state["temperature_c"] = max(temperatures)
    if watts := [power for power in map(_watts, busy) if power]:
        state |= {"power_w": round(fmean(watts), 2), "peak_power_w": max(watts)}
    for engine, _, mhz in _ENGINE.findall("\n".join(busy)):
        key = f"{_ENGINE_NAMES.get(engine, engine[2:].lower())}_mhz"
        if mhz:
            state[key] = max(int(mhz), state.get(key, 0))
    return state


def caveats(tegrastats: str, *, dla: bool) -> list[str]:
    fields = {"the power": r"\dmW", "the memory's clock": r"EMC_FREQ \S*@"}
    fields |= {"the DLA's clock": "NVDLA"} if dla else {"the GPU's clock": r"GR3D_FREQ \S*@"}
    missing = [name for name, pattern in fields.items() if not re.search(pattern, tegrastats)]
    if not tegrastats or not missing:
        return []
    return [
        f"The report lacks {' and '.join(missing)}: tegrastats leaves some fields out unless it "
        "runs as root."
    ]


def is_throttled(state: dict[str, Any]) -> bool:
    return state.get("temperature_c", 0) >= _THROTTLING_C


def _is_busy(line: str) -> bool:
    return any(engine != "EMC" and int(load or 0) for engine, load, _ in _ENGINE.findall(line))


def _watts(line: str) -> float:
    rails = {name: int(mw) for name, mw in re.findall(r"(V\w+) (\d+)mW\b", line)}
    # NX, Nano and Thor have one rail for the whole. On AGX, VIN_SYS_5V0 includes the memory's.
    parts = (mw for name, mw in rails.items() if not name.startswith("VDDQ"))
    return rails.get("VDD_IN", rails.get("VIN", sum(parts))) / 1000


def temperatures_c(tegrastats: str) -> list[float]:
    """The hottest sensor's at each reading."""
    lines = (re.findall(r"\w+@(\d+(?:\.\d+)?)C", line) for line in tegrastats.split("\n")[:-1])
    return [max(map(float, found)) for found in lines if found]
