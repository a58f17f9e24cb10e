"""The suffixes of a run's files, other than its ".json" record, ".png" image grid and ".safetensors" weights."""

CODES_SUFFIX = ".codes.npz"
SNAPSHOTS_SUFFIX = ".earlier.safetensors"  # weights at intermediate steps
SOURCE_SUFFIX = ".source.zip"  # a custom model's files, copied at the time of local training
IMPORTED_SOURCE_SUFFIX = ".imported-source.zip"  # the same files from an imported archive; never executed
DATASET_SUFFIX = ".dataset"  # a custom dataset's path at the time of local training
