#!/bin/sh
# Make the peers' environment:  benchmarks/peers/install.sh FOLDER
#
# Give it the build of torch that qgraph runs on. It is installed first, so that no peer picks
# another; pip's own settings (PIP_INDEX_URL, PIP_FIND_LINKS) choose between CPU and CUDA.
set -eu

folder=${1:?usage: install.sh FOLDER}
"${PYTHON:-python3}" -m venv "$folder"
"$folder/bin/python" -m pip install torch==2.13.0
# dicee imports pyarrow without requiring it. This release works with the NumPy 1 that it pins.
"$folder/bin/python" -m pip install torch==2.13.0 pykeen==1.11.1 dicee==0.3.3 pyarrow==20.0.0
