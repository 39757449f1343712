from gpudds.cli import main

raise SystemExit(main())
