"""From files to arrays. Every check on the data happens here; later code trusts its input."""
