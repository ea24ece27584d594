import sys

from tuckerops.cli import main

sys.exit(main())
