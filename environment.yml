# The same ranges as pyproject.toml (a test checks it). conda-forge picks PyTorch's CUDA build
# where it finds a GPU driver, and the CPU build elsewhere.
name: conceptbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13  # Binder reads only this form, and no range
  - pip
  - accelerate>=1.2,<2
  - beautifulsoup4>=4.12,<5
  - dask-core>=2025.1,<2028
  - distributed>=2025.1,<2028
  - filelock>=3.16,<5
  - ipykernel>=6.17,<8
  - ipywidgets>=7.7,<9
  - jupyterlab>=4.2,<5
  - latex2mathml>=3.77,<4
  - matplotlib-base>=3.9,<4
  - nbconvert>=7.16,<8
  - nbformat>=5.10,<6
  - nibabel>=5.2,<6
  - numpy>=2.0,<3
  - openpyxl>=3.1,<4
  - pandas>=2.2,<4
  - papermill>=2.6,<3
  - pillow>=11.3,<13
  - platformdirs>=4,<5
  - pooch>=1.8,<2
  - pydantic>=2.7,<3
  - pydicom>=3,<4
  - pytorch>=2.6,<3
  - pyyaml>=6,<7
  - safetensors>=0.4.5,<1
  - scikit-image>=0.25,<1
  - scikit-learn>=1.8,<2
  - scipy>=1.14,<2
  - seaborn>=0.13,<1
  - threadpoolctl>=3.5,<4
  - timm>=1.0.15,<2
  - torchvision>=0.21,<1
  - tqdm>=4.66,<5
  - transformers>=5.9,<6
  # For development
  - hypothesis>=6.100,<7
  - mypy>=1.13,<3
  - myst-parser>=5,<6
  - nbval>=0.11,<1
  - pytest>=8,<10
  - ruff>=0.16,<0.17
  - sphinx>=9,<10
  - sphinx-copybutton>=0.5.2,<1
  - pip:
      - captum>=0.9,<1
      - onnx>=1.17,<2
      - onnxruntime>=1.20,<2
      - sentencepiece>=0.2,<1
      - furo>=2025.12,<2028  # for development
      - playwright>=1.49,<2  # for development
