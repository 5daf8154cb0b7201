name: snapdragon-8-elite
description: The Hexagon NPU of a Snapdragon 8 Elite
targets: [android]
npu:
  soc: SM8750
