# conda env create -f environment.yml && conda activate gonogo && make report PYTHON=python
# CuPy finds CUDA only once the environment is activated.
name: gonogo
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - cupy>=14,<15
  - cuda-bindings  # from here and not from pip, so that its CUDA is CuPy's
  - cloudpickle>=3
  - ipykernel>=6.29
  - jinja2>=3
  - jupyterlab>=4
  - matplotlib-base>=3.9
  - nbconvert-core>=7.16
  - pyfftw>=0.15
  - numba>=0.61
  - numpy>=2.1
  - nvidia-ml-py>=12.535
  - nvtx>=0.2.10
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=10.1
  - psutil>=5.9
  - pyamg>=5.2
  - scipy>=1.14
  - threadpoolctl>=3.5
  - tqdm>=4.66
  - typer>=0.15
  - pip
  - pip:
      - fastjsonschema>=2.19
      - nvmath-python>=1,<2
      # For make test.
      - distributed>=2025.4
      - h5py>=3.11
      - hatchling>=1.27
      - hypothesis>=6.100
      - mypy>=2.5,<2.6
      - playwright>=1.45
      - pytest>=8
      - pytest-xdist>=3.5
      - ruff>=0.17,<0.18
