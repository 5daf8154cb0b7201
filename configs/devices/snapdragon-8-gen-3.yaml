name: snapdragon-8-gen-3
description: The Hexagon NPU of a Snapdragon 8 Gen 3
targets: [android]
npu:
  soc: SM8650
