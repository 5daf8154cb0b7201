"""MediaPipe, which holds the classic GPU delegate and reads TFLite's metadata. Prints JSON.

It is a program of its own, as it needs NumPy 1.
"""

import json
import sys
from unittest.mock import MagicMock

import numpy as np

# Only its drawing and its microphone use these.
sys.modules |= dict.fromkeys(("cv2", "matplotlib", "matplotlib.pyplot", "sounddevice"), MagicMock())

import mediapipe as mp  # noqa: E402
from mediapipe.calculators.tensor import inference_calculator_pb2  # noqa: E402, F401

GRAPH = """
input_stream: "x"  output_stream: "y"
node { calculator: "TensorConverterCalculator" input_stream: "MATRIX:x" output_stream: "TENSORS:a" }
node { calculator: "InferenceCalculator" input_stream: "TENSORS:a" output_stream: "TENSORS:b"
  options { [mediapipe.InferenceCalculatorOptions.ext] {
    model_path: %s  delegate { gpu { allow_precision_loss: false } } } } }
node { calculator: "TensorsToFloatsCalculator" input_stream: "TENSORS:b" output_stream: "FLOATS:y" }
"""


def classify(model, picture):
    vision = mp.tasks.vision
    options = vision.ImageClassifierOptions(mp.tasks.BaseOptions(model), score_threshold=-1e9)
    with vision.ImageClassifier.create_from_options(options) as classifier:
        (head,) = classifier.classify(mp.Image.create_from_file(picture)).classifications
    return {category.category_name: category.score for category in head.categories}


def on_opengl(model, sample):
    """The first output, for a model with one float input. What is turned down goes to stderr."""
    graph, outputs = mp.CalculatorGraph(graph_config=GRAPH % json.dumps(model)), []
    graph.observe_output_stream(
        "y", lambda _, y: outputs.extend(mp.packet_getter.get_float_list(y))
    )
    graph.start_run()
    matrix = mp.packet_creator.create_matrix(np.load(sample).reshape(-1, 1))
    graph.add_packet_to_input_stream("x", matrix.at(0))
    graph.close()
    return outputs


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
