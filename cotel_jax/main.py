"""python -m cotel_jax.main --config=configs/tacos.py"""

from common import cli
from cotel_jax.training import METHOD, train_and_evaluate

__all__ = ["main", "train_and_evaluate"]


def main() -> None:
    cli.main(METHOD)


if __name__ == "__main__":
    main()
