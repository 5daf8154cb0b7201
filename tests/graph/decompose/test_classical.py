import numpy as np
import pytest

from edgeproof.errors import Refusal
from tests.support.decomposition import case, decomposed, each, integers, uniform

X = (6, 3)
# Two trees, of depths 2 and 1. Samples in steps of a half meet the thresholds.
TREES = (
    "nodes_treeids=[0,0,0,0,0,1,1,1], nodes_nodeids=[0,1,2,3,4,0,1,2],"
    " nodes_featureids=[0,2,0,0,0,1,0,0], nodes_values=[0.5,-0.5,0.0,0.0,0.0,0.0,0.0,0.0],"
    ' nodes_modes=["BRANCH_LEQ","BRANCH_GT","LEAF","LEAF","LEAF","BRANCH_LT","LEAF","LEAF"],'
    " nodes_truenodeids=[1,3,0,0,0,1,0,0], nodes_falsenodeids=[2,4,0,0,0,2,0,0]"
)
HALVES = (integers(-2, 2, 24, 3) / 2).astype(np.float32)


def classical(body, **arguments):
    return case(body.replace("= ml.", "= ai.onnx.ml."), **arguments)


def leaves(prefix, ids, weights):
    return (
        f"{TREES}, {prefix}_treeids=[0,0,0,1,1], {prefix}_nodeids=[2,3,4,1,2],"
        f" {prefix}_ids={ids}, {prefix}_weights={weights}"
    )


def forest_classifier(ids, weights, labels, more=""):
    attributes = f"{leaves('class', ids, weights)}, classlabels_int64s={labels}{more}"
    return classical(f"y, y1 = ml.TreeEnsembleClassifier<{attributes}>(x)", x=HALVES)


CASES = {
    "scaler": classical("y = ml.Scaler<offset=[1.0,2.0,3.0], scale=[0.5,2.0,4.0]>(x)", x=X),
    **{
        f"normalizer_{norm}": classical(
            f'y = ml.Normalizer<norm="{norm}">(x)', x=uniform(-0.5, 2, *X)
        )
        for norm in ("MAX", "L1", "L2")
    },
    "binarizer": classical("y = ml.Binarizer<threshold=0.5>(x)", x=HALVES),
    "imputer": classical(
        "y = ml.Imputer<imputed_value_floats=[7.0,8.0,9.0], replaced_value_float=0.5>(x)", x=HALVES
    ),
    "columns": classical("y = ml.ArrayFeatureExtractor(x, c)", x=X, weights={"c": [2, 0]}),
    "one_hot": classical("y = ml.OneHotEncoder<cats_int64s=[4,1,2]>(x)", x=integers(0, 4, 6, 2)),
    "linear_regressor": classical(
        "y = ml.LinearRegressor<coefficients=[1.0,2.0,3.0,-4.0,5.0,6.0], intercepts=[0.5,1.0],"
        " targets=2>(x)",
        x=X,
    ),
    "linear_classifier": classical(
        "y, y1 = ml.LinearClassifier<coefficients=[1.0,2.0,3.0,-4.0,5.0,6.0],"
        ' intercepts=[0.5,1.0], classlabels_ints=[7,3], post_transform="SOFTMAX">(x)',
        x=X,
    ),
    "linear_classifier_of_one_score": classical(
        "y, y1 = ml.LinearClassifier<coefficients=[1.0,2.0,-3.0], intercepts=[0.5],"
        " classlabels_ints=[7,3]>(x)",
        x=X,
    ),
    **{
        f"forest_{join}": classical(
            f"y = ml.TreeEnsembleRegressor<{leaves('target', [0] * 5, [1.0, 2.0, 4.0, -3.0, 8.0])},"
            f' n_targets=1, base_values=[0.25], aggregate_function="{join}">(x)',
            x=HALVES,
        )
        for join in ("SUM", "AVERAGE", "MAX")
    },
    "forest_of_three_classes": forest_classifier(
        [0, 1, 2, 2, 0], [0.5, 0.7, 0.9, 0.3, 0.1], [5, 6, 9]
    ),
    "forest_of_one_probability": forest_classifier([0] * 5, [0.1, 0.3, 0.45, 0.3, 0.1], [0, 1]),
    "boosted_margin": forest_classifier(
        [0] * 5, [-1.0, 0.3, 2.0, 0.5, -0.7], [0, 1], ', post_transform="LOGISTIC"'
    ),
    "forest_of_opset_5": classical(
        "y = ml.TreeEnsemble<n_targets=2, tree_roots=[0], nodes_featureids=[0,2],"
        " nodes_splits=float[2]{0.5,-0.5}, nodes_modes=uint8[2]{0,3}, nodes_truenodeids=[1,1],"
        " nodes_trueleafs=[0,1], nodes_falsenodeids=[0,2], nodes_falseleafs=[1,1],"
        " leaf_targetids=[0,1,0], leaf_weights=float[3]{1.0,2.0,4.0}>(x)",
        x=HALVES,
    ),
}


@each(CASES)
def test_values_are_kept(build, check):
    check(build)


REFUSED = {
    "text_labels": (
        'y, y1 = ml.LinearClassifier<coefficients=[1.0,2.0,3.0], classlabels_strings=["a","b"]>(x)',
        "labels are text",
    ),
    "weights_that_do_not_fit": (
        "y = ml.LinearRegressor<coefficients=[1.0,2.0]>(x)",
        "do not fit together",
    ),
}


@pytest.mark.parametrize(("body", "words"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_the_cause(body, words, tmp_path):
    with pytest.raises(Refusal, match=words):
        decomposed(*classical(body, x=X)(), tmp_path)
