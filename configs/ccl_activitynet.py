"""CCL on ActivityNet Captions with C3D features, at the paper's settings. It reports mIoU 56.00.

The paper does not give its labelled share; 10% is our guess.

python -m ccl_jax.main --config=configs/ccl_activitynet.py
"""

from ml_collections import ConfigDict

from ccl_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(name="activitynet", root="data/activitynet", labelled_share=0.1)
    config.data.word_vectors = "data/glove.840B.300d.txt"
    return config
