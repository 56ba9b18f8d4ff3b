"""``python -m tensorflow_free_tl.cli``, for where the tftl script is not on the path."""

import sys

from tensorflow_free_tl.cli import main

if __name__ == "__main__":
    sys.exit(main())
