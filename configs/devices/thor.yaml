name: thor
description: Jetson Thor on JetPack 7.0 or 7.1, which has no DLA
targets: [cuda]
tensorrt: {version: "10.13", opset: 20, dla_cores: 0, gpu: Thor}
