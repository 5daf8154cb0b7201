name: snapdragon-8-elite-gen-5
description: The Hexagon NPU of a Snapdragon 8 Elite Gen 5
targets: [android]
npu:
  soc: SM8850
