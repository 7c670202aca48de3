"""An ONNX file as a model."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from plant2c.data.record import MAX_CHANNELS, numbered
from plant2c.errors import InputError
from plant2c.fit.lags import Factor
from plant2c.interop.networks.check import difference
from plant2c.interop.networks.file import read_model, require_valid
from plant2c.interop.networks.layout import laid_out
from plant2c.interop.networks.tracing import require_supported
from plant2c.models.fitted import Fitted
from plant2c.models.imported.family import Imported
from plant2c.models.imported.network import MAX_WINDOW
from plant2c.models.unfitted import Conditions, without_fit

_FEATURE = re.compile(r"(?P<name>.+?)\s*(?:\[\s*k\s*(?:-\s*(?P<lag>[0-9]{1,6})\s*)?\])?")


class NetworkFile:
    def __init__(self, path: Path, window: int | None, stream: bool, state: Sequence[str]) -> None:
        self._path = path
        self._model = read_model(path)
        with self._naming_the_file():
            require_supported(self._model)
        require_valid(self._model, path)
        with self._naming_the_file():
            self._layout = laid_out(self._model, window, stream, state)
        layout = self._layout
        self.output_names = numbered("y", len(layout.results))
        self.input_names = numbered("u", layout.features)
        if layout.features == len(layout.ports) > 1:  # as scikit-learn gives the columns of a data frame
            self.input_names = tuple(port.name for port in layout.ports)
        self._features = [Factor("u", channel, 0) for channel in range(layout.features)]
        if len(self.output_names) > MAX_CHANNELS:
            raise InputError(f"{path} has {len(self.output_names)} outputs, and the limit is {MAX_CHANNELS}")

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from error

    def name_features(self, features: Sequence[str], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Say what each number that it takes is, such as y[k-1]. The signals' names may be empty."""
        if len(features) != len(self._features):
            raise InputError(
                f"{self._path} takes {len(self._features)} features, and {len(features)} are named"
            )
        matches = [_FEATURE.fullmatch(feature.strip()) for feature in features]
        named = [(match["name"], int(match["lag"] or 0)) if match else ("", 0) for match in matches]
        signals = {name: ("y", channel) for channel, name in enumerate(self.output_names)}
        signals |= {name: ("y", channel) for channel, name in enumerate(outputs)}
        self.input_names = tuple(inputs or dict.fromkeys(name for name, _ in named if name not in signals))
        for names in (numbered("u", len(self.input_names)), self.input_names):
            signals |= {name: ("u", channel) for channel, name in enumerate(names)}

        self._features = []
        for feature, (name, lag) in zip(features, named, strict=True):
            if name not in signals or not name or "[k" in name.replace(" ", ""):
                raise InputError(
                    f"the feature {feature!r} is not NAME[k] or NAME[k-N] for an input or an output"
                )
            kind, channel = signals[name]
            if lag >= MAX_WINDOW or (kind == "y" and not lag):
                raise InputError(
                    f"the feature {feature!r} needs a lag below {MAX_WINDOW}, and for an output at least 1"
                )
            self._features.append(Factor("y" if kind == "y" else "u", channel, lag))

    def as_model(self, conditions: Conditions) -> Fitted:
        with self._naming_the_file():
            form = self._layout.network(self._features)
            fitted = without_fit(Imported.KIND, form, conditions)
            found = difference(self._model, self._layout, self._features, fitted)
        assert isinstance(fitted.form, type(form))
        return msgspec.structs.replace(fitted, form=msgspec.structs.replace(fitted.form, difference=found))
