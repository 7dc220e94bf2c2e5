//! Postgres as it is hosted, and the commands as a new operator meets them.

mod deployments;
