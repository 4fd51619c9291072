"""The file that the Flex Template's launcher runs."""

import sys

from tokenbeam.pipelines.cli.flex import launch

if __name__ == "__main__":
    sys.exit(launch(sys.argv[1:]))
