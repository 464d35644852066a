from pathlib import Path

from setuptools import find_packages, setup

PACKAGES = ["common*", "cotel_jax*", "ccl_jax*"]
TFDS = [
    "tensorflow-datasets>=4.9.10",
    "array_record; sys_platform == 'linux'",
    "importlib_resources",
    "protobuf",
]
POSTGRES = ["psycopg[binary]>=3.2"]
VIDEO = ["av>=18"]
# The wheels of CUDA 12 and 13 have different names, and overwrite each other's cuDNN and NCCL.
# PyTorch names its CUDA through these two packages, so pinning them makes pip choose a PyTorch
# with JAX's. On PyPI that is 2.10 for CUDA 12, and any later one for 13.
CUDA_12 = ["jax[cuda12]", "cuda-toolkit==12.*"]
CUDA_13 = ["jax[cuda13]", "cuda-toolkit==13.*", "cuda-bindings==13.*"]
TEST = ["pytest>=8", "pytest-xdist", "hypothesis", "markdown-it-py", *TFDS, *POSTGRES, *VIDEO]

setup(
    name="cotel-jax",
    version="0.1.0",
    description="Finding a sentence's moment in a video from cheap labels: COTEL and CCL in JAX",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    # `configs` has no __init__.py, so that it shares its name with a user's own folder.
    packages=[*find_packages(include=PACKAGES), "configs", "configs.sweeps"],
    py_modules=["cotel_launcher"],
    entry_points={"console_scripts": ["cotel = cotel_launcher:main"]},
    package_data={"": ["*.csv", "*.json", "*.jinja", "*.css"]},
    install_requires=[
        "jax>=0.10.2",
        "flax>=0.12.8",
        "optax>=0.2.9",
        "orbax-checkpoint>=0.12.13",
        "ml_collections>=1.1",
        "numpy>=2",
        "filelock",
        "gdown>=7",
        "h5py",
        "huggingface_hub>=1",
        "jaxtyping",
        "jinja2",
        "matplotlib",
        "msgspec>=0.19",
        "openpyxl>=3.1",
        "optuna>=5.1",
        "pillow>=9.1",
        "platformdirs",
        "requests",
        "rich",
        "safetensors>=0.4",
        "scipy>=1.11",
        "sqlalchemy>=2",
        "tensorboard",
        "tokenizers>=0.20,<1",  # 1.0 has another interface.
        "tqdm",
    ],
    extras_require={
        "cuda": CUDA_12,
        "cuda13": CUDA_13,
        "postgres": POSTGRES,
        "tfds": TFDS,
        "torch": ["torch>=2.10"],
        "video": VIDEO,
        "test": TEST,
        "dev": [*TEST, "ruff", "mypy"],
    },
)
