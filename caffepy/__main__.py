import sys

from caffepy.cli.main import main

sys.exit(main())
