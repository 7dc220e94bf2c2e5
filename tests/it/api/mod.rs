//! The HTTP API, as clients see it.
