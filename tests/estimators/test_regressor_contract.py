import pytest
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import tensorflow_free_tl as tftl


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    [
        tftl.TensorRidge(),
        tftl.TensorSVR(),
        tftl.TensorRidgeCV(cv=3),
        tftl.TensorSVRCV(Cs=[0.1, 10], cv=2),
        tftl.LocalRegressor(n_clusters=2, classifier=DecisionTreeClassifier(random_state=0)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scikit_learn_s_checks_run_and_pass(model):
    results = check_estimator(model)
    assert sum(result["status"] == "passed" for result in results) >= 50
