name: snapdragon-8-plus-gen-1
description: The Hexagon NPU of a Snapdragon 8+ Gen 1
targets: [android]
npu:
  soc: SM8475
