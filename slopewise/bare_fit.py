"""A saved fit of a user's function, loaded without that function."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Self

from slopewise.inference.draws import Draws
from slopewise.models.layout import Layout
from slopewise.models.numerics import Array, Floats
from slopewise.provenance import Label, Provenance
from slopewise.result import Fit, Run

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Absent:
    """Stands for the model. `data` has the arrays that it was made from."""

    heading: list[str]
    layout: Layout
    ranges: Floats
    units: dict[str, str]
    provenance: Provenance
    left_out: int
    data: dict[str, Array]

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def plain(self) -> Self:
        return self

    def label(self, name: str) -> str:
        return str(Label(name, self.units.get(name, "")))

    def error(self) -> ValueError:
        return ValueError(
            "This needs the model's function, and a saved fit holds no code. Use sw.load(path, function)."
        )

    def __repr__(self) -> str:
        return self.heading[0]


class BareFit(Fit[Absent]):
    """It summarises and compares. `tree` is the whole file."""

    def __init__(self, model: Absent, run: Run, result: Draws, tree: xr.DataTree, stored: dict[str, Any]) -> None:
        super().__init__(model, run, result)
        self.tree, self._stored = tree, stored
        self.caveats = list(stored["caveats"])

    def __getitem__(self, name: str) -> Floats:
        if name in self.layout.lookup or name not in self.tree["posterior"].data_vars:
            return super().__getitem__(name)
        values = self.tree["posterior"].to_dataset()[name].to_numpy()
        return values.reshape(-1, *values.shape[2:])[: self.draws].copy()

    @property
    def best(self) -> NoReturn:
        raise self.model.error()

    def predict(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self.model.error()

    def plot(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self.model.error()

    def to_arviz(self, *, log_likelihood: bool = False, posterior_predictive: bool = False) -> xr.DataTree:
        if log_likelihood or posterior_predictive:
            raise self.model.error()
        return self.tree.drop_nodes("slopewise").copy(deep=True)

    def _tail_index(self, name: str) -> float:
        return float(self._stored["tails"].get(name, "inf"))

    def _goodness_of_fit(self) -> list[str]:
        return list(self._stored["goodness"])
