name: orin-jp7
description: Jetson AGX Orin on JetPack 7.2.2 or later, whose TensorRT has the DLA again
targets: [dla, cuda]
tensorrt: {version: "11.4.1", opset: 20, dla_cores: 2, gpu: Orin}
