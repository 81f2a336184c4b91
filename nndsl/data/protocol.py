"""What the pipeline needs of a model. `nndsl.Model` calls the pipeline for a DataFrame, so it is not imported here."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from nndsl.graph.ir import Trend
from nndsl.graph.spec import Spec
from nndsl.runtime.engine import Engine
from nndsl.runtime.fingerprints import SeenRows
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.training.history import History


class ModelLike(Protocol):
    spec: Spec
    seed: int
    preparation: Preparation
    seen: SeenRows

    @property
    def engine(self) -> Engine: ...
    def __call__(self, x: object, lengths: object = None, *, read: Sequence[str]) -> Any: ...
    def fit(self, *data: Any, **options: Any) -> History: ...
    def settle(self, x: object, **options: Any) -> Any: ...
    def stream(self, *, read: Sequence[str]) -> Any: ...
    def bind_shapes(self, shapes: Mapping[str, Sequence[int]]) -> None: ...
    def bind_trends(self, trends: Mapping[str, Trend]) -> None: ...
    def unsize(self) -> None: ...
    def tentatively(self) -> AbstractContextManager[None]: ...
