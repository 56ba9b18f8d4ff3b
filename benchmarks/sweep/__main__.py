import sys

from benchmarks.sweep import commands, interfaces, peers

if __name__ == "__main__":
    parts = {"peers": peers, "interfaces": interfaces, "commands": commands}
    for name in sys.argv[1:] or parts:
        parts[name].main()
