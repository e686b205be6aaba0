import sys

from stoker._cli import main

sys.exit(main())
