"""Record the current module hashes as the released code, so that this code produces the shipped runs' keys."""

import json

from vecstudy.versioning.package_code import RELEASED_TABLE, hash_modules

if __name__ == "__main__":
    RELEASED_TABLE.write_text(json.dumps(hash_modules(), indent=2) + "\n", "utf-8")
