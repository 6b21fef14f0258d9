"""Balance, overlap, power, calibration and sensitivity to unmeasured confounding."""
