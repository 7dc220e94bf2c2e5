//! What keeps each chain from being ready, as its leader last said it.
