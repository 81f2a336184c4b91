"""Specs as scikit-learn estimators."""

from nndsl.errors import extra

with extra("sklearn"):
    from nndsl.sklearn.classifier import ZooClassifier
    from nndsl.sklearn.regressor import ZooRegressor
    from nndsl.sklearn.transformer import ZooTransformer

__all__ = ["ZooClassifier", "ZooRegressor", "ZooTransformer"]
