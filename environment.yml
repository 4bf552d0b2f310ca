name: qgraph
channels:
  - conda-forge
dependencies:
  - python=3.14
  - numpy>=2.5,<2.6  # Numba, which pip adds, refuses 2.6
  - networkx>=3.7
  - lark>=1.3.1
  - defusedxml>=0.7.1
  - pooch>=1.9
  - rich>=15
  - rdflib>=7.6
  - matplotlib-base>=3.11
  - nbclient>=0.11
  - ipykernel>=7.4
  - pip
  # conda-forge has only older releases of torch, PyG and the rest, so pip brings those.
  - pip:
      - -e .[dev]
