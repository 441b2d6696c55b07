from cmfkit.cli import main

raise SystemExit(main())
