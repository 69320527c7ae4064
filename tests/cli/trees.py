"""Trees as dictionaries from name to content."""

import random

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def read_tree(root):
    files = (path for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(root)): path.read_bytes() for path in files}
