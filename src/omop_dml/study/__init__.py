"""Running a study: its plan, its fits and its diagnostics."""
