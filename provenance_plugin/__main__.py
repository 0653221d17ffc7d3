from provenance_plugin.cli.main import main

raise SystemExit(main())
