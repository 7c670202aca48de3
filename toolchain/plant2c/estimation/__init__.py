"""An estimator's tuning, its calibration, its lowering and its reference."""
