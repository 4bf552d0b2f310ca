#!/bin/sh
# Make the peers' environment:  benchmarks/peers/install.sh FOLDER
#
# Run it with qgraph's environment active: the peers get the same release of torch. pip's own
# settings (PIP_INDEX_URL, PIP_FIND_LINKS) choose between CPU and CUDA.
set -eu

folder=${1:?usage: install.sh FOLDER}
torch=$(python -c 'from importlib.metadata import version; print(version("torch"))')
# dicee pins NumPy 1, whose last builds are for Python 3.12.
"${PYTHON:-python3.12}" -m venv "$folder"
# dicee imports pyarrow without requiring it. This release works with NumPy 1.
"$folder/bin/python" -m pip install "torch==$torch" pykeen==1.11.1 dicee==0.3.3 pyarrow==20.0.0
