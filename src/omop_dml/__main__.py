from omop_dml.cli import main

raise SystemExit(main())
