"""python -m ccl_jax.main --config=configs/ccl_tacos.py"""

from common import cli
from ccl_jax.training import METHOD, train_and_evaluate

__all__ = ["main", "train_and_evaluate"]


def main() -> None:
    cli.main(METHOD, "ccl_")


if __name__ == "__main__":
    main()
