#!/bin/sh
# On Linux, PyPI's torch is a CUDA build of 3 GB. Without an NVIDIA card, take PyTorch's own CPU build first.
# Where that cannot be reached, the next `pip install` takes whichever build its index has.
if [ "$(uname)" = Linux ] && ! nvidia-smi -L > /dev/null 2>&1; then
  python -m pip install --quiet --no-deps --retries 1 --timeout 15 --index-url https://download.pytorch.org/whl/cpu \
    "$(grep '^torch==' requirements.txt)" || echo "PyTorch's CPU build is out of reach, so pip's usual index is used." >&2
fi
