"""These have moved to `plant2c.fit`."""

from plant2c.fit.lags import MAX_LAG, DelaySetting, LagRequest, Lags, LagSetting
from plant2c.fit.settings import real_number, whole_number

__all__ = ["MAX_LAG", "DelaySetting", "LagRequest", "LagSetting", "Lags", "real_number", "whole_number"]
