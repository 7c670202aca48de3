"""The state-space family."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

from plant2c.data.record import Record
from plant2c.errors import InputError
from plant2c.fit.candidate import Candidate
from plant2c.fit.lags import Delays, DelaySetting, LagRequest, sooner
from plant2c.fit.search import Scope, Search
from plant2c.fit.settings import setting
from plant2c.fit.study import Study
from plant2c.models.base import DELAY_HELP, Model, Settings
from plant2c.models.states.form import MAX_ORDER
from plant2c.models.states.search import OrderSearch
from plant2c.models.states.system import System
from plant2c.progress import track
from plant2c.targets.cores import Core

MAX_TABLES = 2

_SEARCH_ROWS = 8000
_MOST_SIGNALS = 24
_ORDERS = (2, 3, 4, 6)
_ORDER_FOR_MANY_OUTPUTS = 8
_FURTHER_ATTEMPTS = 2
_RETRIED_ON_A_SHORT_RECORD = 3

_STARTS = 24
_STARTS_ON_A_SHORT_RECORD = 48

_PARAMETERS_PER_SIGNAL = 62.5
"""Unless the order is given. It keeps a model of one input and one output near 2 kB of flash."""

_ROWS_BESIDES_STATES = 32
_ROWS_PER_STATE = 4


@dataclass(kw_only=True, eq=False)
class StateSpace(Model):
    """A linear state-space block with up to two lookup tables, trained on its free-run error.

    With v = (x, u, 1, w):

        w_j = table_j(argument_j . v)        x(k+1) = x(k) + increments . v        y(k) = outputs . v

    `order` is the number of states, and `delay` each input's dead time. `starts` is how many places each
    new table is tried in: by default 48, and 24 on a long record.

        model = StateSpace(order=3, tables=1).fit(u, y)
    """

    KIND: ClassVar[str] = "state-space"
    IS_FAVOURITE: ClassVar[bool] = True
    SMALLER: ClassVar[Sequence[Settings]] = [
        {"order": order, "tables": tables} for order, tables in ((1, 1), (2, 1), (2, 2), (3, 1), (4, 1))
    ]

    order: int | None = setting(int, within=(1, MAX_ORDER), help="The states of a state-space model.")
    tables: int | None = setting(int, within=(0, MAX_TABLES), help="Its lookup tables: 0, 1 or 2.")
    delay: DelaySetting = setting(list, help=DELAY_HELP)
    starts: int | None = setting(int, within=(1, 10_000))

    @classmethod
    def at_effort(cls, effort: str, window: Settings) -> Settings:
        return {"quick": {"starts": 9}, "thorough": {"starts": 120}}.get(effort, {})

    def lag_request(self, record: Record) -> LagRequest:
        return LagRequest.parse(None, None, self.delay, record.u.shape[1], record.y.shape[1])

    def scope(self, study: Study) -> Scope:
        return Scope(_SEARCH_ROWS, cross_validates=False, runs_through=True)

    def propose(self, search: Search, core: Core | None) -> list[Candidate]:
        study = search.study
        if not study.inputs or len(study.inputs) + len(study.outputs) > _MOST_SIGNALS:
            raise InputError(
                f"a state-space model needs an input, and at most {_MOST_SIGNALS} signals in all"
            )
        request = self.lag_request(study.record)
        likely = [sooner(study.linear.dead_times[0]), (0,) * len(study.inputs)]
        delays = list(dict.fromkeys(map(request.fill_delays, likely)))
        orders = self._orders(study, delays)
        starts = self.starts or (_STARTS_ON_A_SHORT_RECORD if study.is_short else _STARTS)

        def attempt(order: int, number: int) -> list[Candidate]:
            grown = OrderSearch(search, order, seed=(self.seed, order, number))
            return grown.candidates(delays, MAX_TABLES if self.tables is None else self.tables, starts)

        by_order = {order: attempt(order, 0) for order in track(orders, "Orders")}
        candidates = [candidate for found in by_order.values() for candidate in found]
        if self.tables != 0 and self.starts is None:
            # The minima are many, so the best orders start again. A short record can afford more of that.
            ranked = sorted(orders, key=lambda order: min(candidate.rank for candidate in by_order[order]))
            retried = ranked[:_RETRIED_ON_A_SHORT_RECORD] if study.is_short else [ranked[0], orders[-1]]
            again = product(dict.fromkeys(retried), range(1, 1 + _FURTHER_ATTEMPTS))
            for order, number in track(list(again), "Starting again"):
                candidates += attempt(order, number)
        return [candidate for candidate in candidates if self._is_as_asked(study, candidate.proposal.system)]

    def _orders(self, study: Study, delays: Sequence[Delays]) -> list[int]:
        """Those that the record's stretches are long enough for."""
        orders = list(_ORDERS)
        if self.order is not None:
            orders = [int(self.order)]
        elif len(study.outputs) > 2:
            orders.append(_ORDER_FOR_MANY_OUTPUTS)
        longest = int(study.sample.lengths.max())
        spare_rows = longest - _ROWS_BESIDES_STATES - 2 * max(map(max, delays))
        if affordable := [order for order in orders if _ROWS_PER_STATE * order <= spare_rows]:
            return affordable
        message = f"too few samples for a state-space model: the longest stretch has {longest} rows"
        if len(study.record.starts) > 1:
            message += ". If missing outputs split the log, --hold-missing bridges them"
        raise InputError(message)

    def _is_as_asked(self, study: Study, system: System) -> bool:
        most = _PARAMETERS_PER_SIGNAL * (len(study.inputs) + len(study.outputs))
        is_small = self.order is not None or system.size <= most
        return is_small and self.tables in (None, len(system.tables))
