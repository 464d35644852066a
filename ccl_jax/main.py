"""python -m ccl_jax.main --config=configs/ccl_tacos.py"""

from ccl_jax.training import METHOD, train_and_evaluate
from common import cli

__all__ = ["main", "train_and_evaluate"]


def main() -> None:
    cli.main(METHOD, "ccl_")


if __name__ == "__main__":
    main()
