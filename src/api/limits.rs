//! What a client may ask of the API. Each is well above what real clients send.

use std::time::Duration;

/// A request's body, or a message on a socket.
pub const BODY_BYTES: usize = 256 << 10;
/// The nesting of brackets of any kind, in a query or in its variables. The parser recurses on each level.
pub const NESTING: usize = 104;
/// The parser's own limit on nested selection sets.
pub const FIELD_NESTING: usize = 64;
/// Aliases in a query.
pub const ALIASES: usize = 60;
/// Fields in a query, once its fragments are written out.
pub const FIELDS: usize = 5_000;
/// Nested introspection lists, which could otherwise cycle without end: type, fields, type, fields.
pub const INTROSPECTION_LISTS: usize = 3;
pub const INTROSPECTION_ROOTS: usize = 3;
/// Conditions in all the filters of a request.
pub const CONDITIONS: usize = 2_000;
pub const DEFAULT_PAGE: u64 = 50;
pub const PAGE: u64 = 1_000;
/// The sizes of nested pages multiplied together, and summed over a request.
pub const PAGE_PRODUCT: u64 = 250_000;
/// An answer in GraphQL or SQL.
pub const ANSWER_BYTES: usize = 32 << 20;
/// A larger response needs a heavy statement, of which only a few run at once.
pub const LIGHT_ANSWER_BYTES: usize = 2 << 20;
/// The memory for all responses that are built and not yet read. Large responses may not use the part reserved for
/// light ones.
pub const BYTES_IN_FLIGHT: usize = 160 << 20;
pub const BYTES_FOR_LIGHT_ANSWERS: usize = 32 << 20;
/// How long a statement waits for its turn.
pub const QUEUE_WAIT: Duration = Duration::from_secs(8);
/// A client must read this much within each [`SLOW_READER`], and a whole response within [`READING_TIME`].
pub const CHUNK_BYTES: usize = 64 << 10;
pub const READING_TIME: Duration = Duration::from_secs(120);
/// Longer than the minute for which load balancers keep an idle connection. If we closed it first, a request could
/// fail.
pub const KEEP_ALIVE: Duration = Duration::from_secs(75);

/// The concurrent requests and streams of one client, when `CLIENT_RATE_LIMIT` is set.
pub const CLIENT_REQUESTS: usize = 8;
pub const CLIENT_STREAMS: usize = 10;

pub const SQL_CHARS: usize = 5_000;
pub const SQL_NESTING: usize = 40;
/// The tables and terms of a statement once its views, CTEs and subqueries are expanded.
pub const SQL_TABLES: u64 = 100;
pub const SQL_TERMS: u64 = 20_000;
/// The terms that work on a column which anyone can make long.
pub const SQL_LONG_VALUES: u64 = 300;
/// Rows and arrays inside each other.
pub const SQL_ROW_NESTING: u8 = 3;
/// A regular expression, with its repetitions written out.
pub const SQL_PATTERN_CHARS: usize = 5_000;
/// A JSON value that a statement builds. Text and arrays may take a quarter of it.
pub const SQL_VALUE_BYTES: u64 = 16 << 20;
/// What all of a statement's aggregates gather.
pub const SQL_GATHERED_BYTES: usize = 32 << 20;
/// A built value that is searched, matched or parsed, which can take quadratic time.
pub const SQL_OPERAND_BYTES: usize = 16 << 10;
/// A number that a statement computes.
pub const SQL_DIGITS: u64 = 4_000;
pub const SQL_ROWS: usize = 50_000;
pub const SQL_STREAMS: usize = 1_000;
/// How long a statement waits for one of the connections that `/sql` has.
pub const SQL_QUEUE_WAIT: Duration = Duration::from_secs(3);

pub const SOCKETS: usize = 2_000;
/// How long a new socket may stay open without sending `connection_init`.
pub const SOCKET_INIT: Duration = Duration::from_secs(5);
pub const SUBSCRIPTIONS_PER_SOCKET: usize = 20;
pub const UNANSWERED_PER_SOCKET: usize = 200;
pub const SUBSCRIPTIONS: usize = 5_000;
/// A reader that takes nothing off its socket for this long is dropped.
pub const SLOW_READER: Duration = Duration::from_secs(10);
