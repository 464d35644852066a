"""CCL on Charades-CD-OOD, at the paper's settings. It reports mIoU 37.24 with C3D features.

The paper does not give its labelled share; 30% is our guess.

python -m ccl_jax.main --config=configs/ccl_charades_cd.py
"""

from ml_collections import ConfigDict

from ccl_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(name="charades_cd", root="data/charades_cd", num_clips=128)
    config.data.labelled_share = 0.3
    config.data.word_vectors = "data/glove.840B.300d.txt"
    return config
