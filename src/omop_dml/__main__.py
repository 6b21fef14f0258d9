from omop_dml.cli import start

raise SystemExit(start())
