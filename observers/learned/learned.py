"""`learned` as an observer. Its networks load only when it is fitted."""

from math import prod
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field
from threadpoolctl import threadpool_limits

from idealobs.models._core.floats import in_float64
from idealobs.observers.base import Observer, Scorer
from idealobs.observers.linear.hotelling import Hotelling
from idealobs.observers.sources import Source

MAX_EFFORT = 100
MAX_VALUES = 2**20  # of one case's data


class Learned(Observer):
    """Is trained to come as near to the ideal observer as it can, on other cases than those it
    rates. Its AUC is a lower bound on the ideal one.

    Parameters
    ----------
    effort
        How much to train, as a multiple of the usual amount. The time grows about in proportion.
    training_result
        What `train` gave, so that it is not trained again. `load` reads it from a file.
    """

    method, saved = "learned", True

    effort: Annotated[float, Field(ge=0.01, le=MAX_EFFORT)] = 1
    training_result: bytes | None = Field(None, exclude=True, repr=False)

    def check(self, source: Source) -> None:
        if (values := prod(source.shape)) > MAX_VALUES:
            raise ValueError(
                f"a case has {values:,} values, and the limit for a learned observer is "
                f"{MAX_VALUES:,}; give smaller images or a region of interest"
            )
        if self.training_result is None:
            Hotelling().check(source)
        else:
            self._scorer(self.training_result, source)

    @in_float64
    def train(self, source: Any) -> bytes:
        """The contents of an `.npz` file, which has only numbers and text."""
        from idealobs.observers.learned.archive import to_bytes
        from idealobs.observers.learned.from_model import learn_from_model
        from idealobs.observers.learned.from_stacks import learn_from_stacks

        self.check(source)
        # Threads change BLAS's last digits, and training magnifies those.
        with threadpool_limits(1):
            if source.has_model:
                return to_bytes(learn_from_model(source.verified(), self.effort))
            return to_bytes(learn_from_stacks(source, self.effort))

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """The observer in a file that has the result of `train`. Reading it runs no code."""
        from idealobs.observers.learned.archive import from_bytes

        try:
            from_bytes(contents := Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        return cls(training_result=contents)

    def fit(self, source: Any) -> Scorer:
        return self._scorer(self.training_result or self.train(source), source)

    def _scorer(self, contents: bytes, source: Any) -> Scorer:
        from idealobs.observers.learned.archive import from_bytes
        from idealobs.observers.learned.trained import LearnedScorer

        adjoint = None
        if source.has_model:
            from idealobs.observers.learned.simulated import imaging_of

            adjoint = (imaging := imaging_of(source)) and imaging.adjoint
        (trained := from_bytes(contents)).check(source.shape, adjoint is not None)
        return LearnedScorer(trained, adjoint)
