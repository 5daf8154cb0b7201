name: snapdragon-8-gen-2
description: The Hexagon NPU of a Snapdragon 8 Gen 2
targets: [android]
npu:
  soc: SM8550
