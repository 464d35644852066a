"""Multi-head attention that returns its weights."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from common.dropout import Dropout, Keys
from common.numerics import EXCLUDED, unit
from common.products import linear
from common.softmax import Form, goes_by_head, weighted_values


class HeadProjection(nn.Module):
    """The weights of a linear map, handed out so that the caller can order its products."""

    shape: tuple[int, ...]
    bias_shape: tuple[int, ...]
    fan_in: int

    @nn.compact
    def __call__(self, dtype: DTypeLike) -> tuple[Array, Array]:
        kernel = self.param("kernel", nn.initializers.normal(self.fan_in**-0.5), self.shape)
        bias = self.param("bias", nn.initializers.zeros, self.bias_shape)
        return kernel.astype(dtype), bias.astype(dtype)


class Attention(nn.Module):
    """Attention of `queries` over `memory`, with dropout on the weights.

    Logits are scaled dot products or, with `cosine_scale`, cosines times that scale.

    Between a few words and many clips, most of the cost is in projecting the clips. Matrix products
    are associative, so the clips' projections can be folded onto the words instead. That costs
    `heads * words` for each clip channel in place of `dim`, and is done when it is cheaper.
    """

    heads: int
    dropout: float
    cosine_scale: float | None = None
    fold: bool = True

    @nn.compact
    def __call__(
        self,
        queries: Float[Array, "batch q dim"],
        memory: Float[Array, "batch k dim"],
        mask: Bool[Array, "batch k"] | None,
        keys: Keys,
    ) -> tuple[Float[Array, "batch q dim"], Float[Array, "batch heads q k"]]:
        """The attended values, and the float32 weights before dropout."""
        (_, num_queries, dim), num_keys, dtype = queries.shape, memory.shape[1], queries.dtype
        split = (self.heads, dim // self.heads)
        (wq, bq), (wk, bk), (wv, bv) = (
            HeadProjection((dim, *split), split, dim, name=name)(dtype)
            for name in ("query", "key", "value")
        )
        wo, bo = HeadProjection((*split, dim), (dim,), dim, name="out")(dtype)

        dot = self.cosine_scale is None  # A cosine needs each projected key's and query's length.
        few_queries = self.fold and num_queries < num_keys and self.heads * num_queries < dim
        few_keys = self.fold and dot and num_keys < num_queries and self.heads * num_keys < dim
        scale = split[1] ** -0.5

        def project(x: Array, kernel: Array, bias: Array) -> Float[Array, "batch heads n width"]:
            projected = linear(x, kernel.reshape(dim, dim)).reshape(*x.shape[:2], *split)
            return (projected + bias).transpose(0, 2, 1, 3)

        if few_queries and dot:  # The key's bias adds one constant to a row, which softmax ignores.
            folded = jnp.einsum("bhqe,dhe->bhqd", project(queries, wq, bq) * scale, wk)
            logits = jnp.einsum("bhqd,bkd->bhqk", folded, memory)
        elif few_keys:
            k = project(memory, wk, bk) * scale
            logits = jnp.einsum("bhkd,bqd->bhkq", jnp.einsum("bhke,dhe->bhkd", k, wq), queries)
            logits = (logits + jnp.einsum("bhke,he->bhk", k, bq)[..., None]).swapaxes(2, 3)
        else:
            q, k = project(queries, wq, bq), project(memory, wk, bk)
            if self.cosine_scale is not None:
                q, k, scale = unit(q).astype(dtype), unit(k).astype(dtype), self.cosine_scale
            logits = jnp.einsum("bhqe,bhke->bhqk", q * scale, k, preferred_element_type=jnp.float32)

        logits = logits.astype(jnp.float32)
        if mask is not None:
            logits = jnp.where(mask[:, None, None, :], logits, EXCLUDED)
        weights = jax.nn.softmax(logits)
        dropout = Dropout(self.dropout)
        dropped = dropout(weights, keys).astype(dtype)

        if few_keys:
            folded = jnp.einsum("bhke,hed->bhkd", project(memory, wv, bv), wo)
            return jnp.einsum("bhqk,bhkd->bqd", dropped, folded) + bo, weights
        if few_queries:  # After dropout a row of weights no longer sums to 1, so the bias scales.
            mixed = jnp.einsum("bhqd,dhe->bhqe", jnp.einsum("bhqk,bkd->bhqd", dropped, memory), wv)
            mixed += dropped.sum(-1, keepdims=True) * bv[:, None]
        elif self.fold and mask is None and num_queries == num_keys:
            # Among clips. XLA computes `weights` above only if the caller reads them.
            form = Form(dropout.site, self.cosine_scale, goes_by_head(num_keys))
            mixed = weighted_values(form, q * scale, k, project(memory, wv, bv), keys)
            mixed = mixed if keys is None else mixed * (1 / (1 - self.dropout))
        else:
            mixed = jnp.einsum("bhqk,bhke->bhqe", dropped, project(memory, wv, bv))
        joined = mixed.transpose(0, 2, 1, 3).reshape(queries.shape)
        return linear(joined, wo.reshape(dim, dim)) + bo, weights
