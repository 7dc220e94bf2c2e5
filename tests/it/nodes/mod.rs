//! Nodes whose answers are incomplete, unreadable, or about another chain.
