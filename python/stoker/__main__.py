import sys

from stoker._tools.cli import main

sys.exit(main())
