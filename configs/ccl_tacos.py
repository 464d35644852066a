"""CCL on TACoS with C3D features, at the paper's settings. It reports mIoU 28.79.

The paper does not give its labelled share; 50% is our guess.

python -m ccl_jax.main --config=configs/ccl_tacos.py
"""

from ml_collections import ConfigDict

from ccl_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(name="tacos", root="data/tacos", num_clips=512, labelled_share=0.5)
    config.data.word_vectors = "data/glove.840B.300d.txt"
    config.loss.consistency = 1.5
    config.train.update(epochs=100, batch_size=16)
    return config
