"""The protocol of observers: each has needs, is fitted to a source, and then rates cases."""

import inspect
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import xarray as xr

from idealobs.models._core.parameters import Entry

if TYPE_CHECKING:
    from idealobs.models.task import Task
    from idealobs.observers.sources import Source

OBJECTS, DATA, BACKGROUND = "objects", "data", "data and the true background"


class Reading(NamedTuple):
    """The cases that a fitted observer is asked to rate.

    Parameters
    ----------
    data
        What the observer sees, with the cases along the first axis.
    background
        Each case's true background object, or None unless the observer is declared to see it.
    tolerance
        The error in log LR that is allowed.
    seed
        For a random method; each reader has another.
    """

    data: np.ndarray
    background: Any = None
    tolerance: float = np.inf
    seed: int = 0


type Scorer = Callable[[Reading], xr.Dataset | np.ndarray]


class Need(NamedTuple):
    """A capability that an observer asks of its source.

    Parameters
    ----------
    words
        What is needed, for the message when it is lacking.
    met
        The function that says whether a `Source` has it.
    """

    words: str
    met: Callable[["Source"], object]

    @classmethod
    def of_model(cls, words: str, met: Callable[["Task", Any], object]) -> Self:
        """A need of the task and the system, which stacks of images never meet."""
        return cls(words, lambda source: source.has_model and met(source.task, source.system))


@dataclass(frozen=True)
class Method:
    """One way to compute an observer.

    Parameters
    ----------
    name
        As the results show it.
    needs
        What the source must have.
    fit
        The function from a source to a scorer. It does the work that all cases share.
    tolerance
        The default error in log LR. Without one, no error is too large.
    random
        Whether another seed gives other ratings, so that repeats can serve as readers.
    cases_at_once
        The size of a chunk, for a slow method, so that an interrupted run loses little.
    note
        What the report should say about the method, to follow the observer's name.
    """

    name: str
    needs: tuple[Need, ...]
    fit: Callable[[Any], Scorer]
    tolerance: float | None = None
    random: bool = False
    cases_at_once: int | None = None
    note: str = ""

    def limit(self, asked: float | None) -> float:
        return np.inf if self.tolerance is None else self.tolerance if asked is None else asked

    def lacking(self, source: "Source") -> str:
        """The first need that the source does not meet, if any."""
        return next((need.words for need in self.needs if not need.met(source)), "")


class Observer(Entry):
    """The base class of observers. A subclass states its `needs` and writes `fit`.

    Its fields are its settings, and a study file's keys. The report quotes the first paragraph of
    its docstring after its name, so start that with a verb.

    >>> class Total(Observer):
    ...     '''Adds up the measurements.'''
    ...     def fit(self, source):
    ...         return lambda cases: cases.data.reshape(len(cases.data), -1).sum(1)
    >>> Total().about
    'adds up the measurements.'

    Attributes
    ----------
    needs
        What the source must have; `idealobs.observers.needs` has the usual ones.
    sees
        The data, the objects without noise, or the data and the true background.
    exact
        Whether its ratings are true log likelihood ratios of what it sees.
    method, tolerance, random, cases_at_once
        As for `Method`, whose `name` is `method` here.
    saved
        Whether its training is worth keeping. It then has `train(source)`, which gives bytes, and a
        field `training_result` that takes them. A run trains it once, and saves those.
    """

    needs: ClassVar[tuple[Need, ...]] = ()
    sees: ClassVar[str] = DATA
    exact: ClassVar[bool] = False
    method: ClassVar[str] = "its own"
    tolerance: ClassVar[float | None] = None
    random: ClassVar[bool] = False
    cases_at_once: ClassVar[int | None] = None
    saved: ClassVar[bool] = False

    @abstractmethod
    def fit(self, source: Any) -> Scorer:
        """Train on a `Source`, and give the function from a `Reading` to its cases' ratings.

        The ratings are an array, higher for H1, or a dataset with `log_lr` and `error`.
        """

    @property
    def methods(self) -> tuple[Method, ...]:
        """The first whose needs are met is the one used."""
        limits = self.tolerance, self.random, self.cases_at_once
        return (Method(self.method, self.needs, self.fit, *limits),)

    def method_for(self, source: "Source") -> Method | None:
        if self.sees not in source.shows:
            return None
        return next((method for method in self.methods if not method.lacking(source)), None)

    @property
    def about(self) -> str:
        own = inspect.cleandoc(type(self).__doc__ or "Has no description.")
        words = " ".join(own.split("\n\n")[0].split())
        return words[:1].lower() + words[1:]

    @property
    def note(self) -> str:
        """What the report should say about its settings, to follow its name."""
        return ""

    def sharing(self, **settings: Any) -> Self:
        """With those of a study's common settings that it has and was not given itself."""
        open_keys = type(self).model_fields.keys() - self.model_fields_set
        taken = {k: v for k, v in settings.items() if k in open_keys and v is not None}
        return self.changed(**taken) if taken else self

    def check(self, source: "Source") -> None:
        """Refuse, before any work, settings that are too much for the source."""

    def templates_held(self, source: "Source") -> int:
        """How many arrays of the data's shape it keeps once fitted, if more than a few."""
        return 0

    def channels_for(self, source: Any) -> np.ndarray | None:
        """The templates through which it sees the data, if any, along the first axis."""
        return None


class ByMethods(Observer):
    """An observer with several `methods`, each with needs of its own."""

    def fit(self, source: Any) -> Scorer:
        if (method := self.method_for(source)) is None:
            raise ValueError("none of the observer's methods can do this task")
        return method.fit(source)
