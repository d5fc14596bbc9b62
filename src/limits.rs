//! The limits that clients meet and the budgets that rooms share, each with its reason. `docs/limits.md` is the users' view.

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

// Opening a connection

/// What a client is offered, as by RabbitMQ, because clients' defaults are tuned to it.
pub const CHANNEL_MAX: u16 = 2047;
pub const FRAME_MAX_BYTES: usize = 128 * KIB;
pub const HEARTBEAT_SECONDS: u16 = 60;
pub const HANDSHAKE_TIMEOUT_MS: u64 = 10_000;
/// Before tuning: enough for any client's properties, and little to give a stranger.
pub const HANDSHAKE_FRAME_BYTES: usize = 16 * KIB;
/// Heartbeats go out at half the agreed interval; more such ticks without input end a connection.
pub const SILENT_TICKS_MAX: u8 = 5;
/// Longer than checking a password takes, so that a refusal's time says nothing of its cause.
pub const LOGIN_REFUSAL_DELAY_MS: u64 = 200;
/// Passwords that are hashed at a time, each with 19 MiB of memory.
pub const HASHERS_MAX: usize = 2;
/// Different passwords that one address may have waiting for one user. More are refused unchecked.
pub const LOGIN_GUESSES_MAX: usize = 64;

// Closing a connection

/// How long a client may take to answer `connection.close` and to read what is left for it.
pub const CLOSE_TIMEOUT_MS: u64 = 30_000;
/// The same when the broker stops or can't make sense of the client, and for hanging up after `close-ok`.
pub const HASTY_CLOSE_TIMEOUT_MS: u64 = 1_000;
/// Connections beyond a shard's limit that may shake hands at a time, to be told why they are refused.
pub const REFUSED_CONNECTIONS: usize = 8;

// What fits

/// A shard's id is one byte.
pub const SHARDS_MAX: usize = 256;
/// The most that `--max-message-size` may be: a record's length has to fit 32 bits.
pub const MESSAGE_BYTES_MAX: usize = 1024 * MIB;
/// Ten years, the longest time to live, as in RabbitMQ.
pub const TTL_MAX_MS: u64 = 315_360_000_000;

// HTTP

/// Connections to the HTTP API at a time, and as many for metrics; fewer if open files are scarce.
pub const HTTP_CONNECTIONS_MAX: usize = 1024;
/// How long an HTTP client may stay idle, take over a request's head, or leave an answer unread.
pub const HTTP_PATIENCE_MS: u64 = 10_000;
pub const HTTP_HEAD_BYTES: usize = 64 * KIB;
/// A request's body. Parsed, JSON can take forty times its size.
pub const HTTP_SMALL_BODY_BYTES: usize = 256 * KIB;
/// Larger bodies that are held at a time.
pub const HTTP_LARGE_BODIES: usize = 4;
/// The body of a publish, as in RabbitMQ. Also, getting messages stops at this much.
pub const HTTP_BODY_BYTES: usize = 20 * MIB;
/// The body of an import, which may define several 100,000 queues.
pub const HTTP_IMPORT_BYTES: usize = 128 * MIB;
/// How long a body may take to arrive, and a shard to answer for it.
pub const HTTP_BODY_MS: u64 = 60_000;
/// Large answers that clients have yet to read, for the API and again for metrics: two lists of 100,000 queues.
pub const HTTP_UNREAD_BYTES: usize = 128 * MIB;
/// Lists that are put together at a time: each holds a report of every queue while it waits for the shards.
pub const HTTP_LISTINGS_MAX: usize = 4;
/// Messages on one page of a queue, as for any listing.
pub const BROWSE_MESSAGES_MAX: usize = 500;
/// Queues or connections that a shard reports between two turns.
pub const REPORTS_PER_CALL: usize = 500;
/// The charts' history: often enough to look live, and an hour of it in well under a MiB.
pub const HISTORY_INTERVAL_MS: u64 = 2_000;
pub const HISTORY_SAMPLES: usize = 1_800;

// The work of a turn

/// One read from a socket, which is a connection's work budget for a turn. Large enough to spread a
/// turn's system calls thinly, small enough for a message's copies to stay in the L2 cache.
pub const READ_BYTES: usize = 256 * KIB;
/// One read while publishers are held, which bounds what each of them can leave in memory.
pub const HELD_READ_BYTES: usize = 4 * KIB;
/// What a queue may deliver or expire in a turn before its neighbours get theirs.
pub const QUEUE_TURN_BYTES: usize = 512 * KIB;
/// Bindings and queues that one turn deletes, and queues that it applies new policies to: under a millisecond.
pub const REMOVALS_PER_STEP: usize = 128;
pub const POLICY_QUEUES_PER_TURN: usize = 256;
/// What a message costs in credit and budgets beyond its own bytes: frames and bookkeeping.
pub const MESSAGE_OVERHEAD_BYTES: usize = 32;

// Routing

/// Routing keys in a message's `CC` and `BCC` headers. Each may match every binding.
pub const CARBON_COPIES_MAX: usize = 4096;
/// A step is about one look-up in an exchange's index, so this takes a few milliseconds. Only thousands
/// of bindings that all nearly fit a message come near it.
pub const MATCH_STEPS_MAX: usize = 200_000;
/// Headers and further keys are read anew by each exchange on a message's way. So much of them is a step.
pub const MATCH_STEP_BYTES: usize = 16;
/// A message that takes no more costs its publisher nothing: reading it was as much work.
pub const MATCH_STEPS_FREE: usize = 128;
/// When its dearer messages have taken so many steps in all, a publisher rests, and others get their turn.
pub const MATCH_STEPS_PER_TURN: usize = 50_000;
/// The shortest rest that the clock can tell.
pub const MATCH_REST_MS: u64 = 1;
/// A rest counts from before the matching, when the clock was last read. So it is longer by this much
/// for each further turn's worth of steps: the time that those take, and a rest for them.
pub const MATCH_FURTHER_REST_MS: u64 = 3;

// Messages in transit

/// Small messages travel between shards packed in buffers of up to this size.
pub const PACK_BYTES: usize = 64 * KIB;
/// From this size on bytes are shared, not copied. Half a pack, so sharing pins at most as much again.
pub const SHARE_BYTES: usize = PACK_BYTES / 2;

/// What one connection may have published that its queues' shards haven't taken yet: four reads,
/// so that the reading shard and the owning one can work at the same time.
pub const PUBLISH_WINDOW_BYTES: usize = 4 * READ_BYTES;
/// A publish is charged once for every so many queues that it reaches.
pub const QUEUES_PER_CHARGE: usize = 16;
/// What one shard may have delivered to one connection that isn't in its socket yet.
pub const DELIVERY_WINDOW_BYTES: usize = MIB;
/// Credit travels in lots of at least this size, so that a trickle wakes no shard for it.
pub const CREDIT_LOT_BYTES: usize = 16 * KIB;

// What a client can make the broker keep

/// Reading stops while this much input waits for channels that are busy.
pub const STASH_BYTES: usize = 64 * KIB;
/// Reading stops while this much in replies and returns waits for a client that doesn't read.
pub const UNREAD_REPLY_BYTES: usize = 4 * MIB;
/// Deliveries to one consumer pause at this many unacknowledged, whatever its prefetch.
pub const UNACKED_MAX: u32 = 1 << 20;
/// The same while its queue's shard has all that it can keep track of: above the usual prefetches.
pub const UNACKED_FLOOR: u32 = 256;
/// Keeping track of a delivery takes 40 bytes at worst, in a list that grows by doubling.
const UNACKED_BYTES: usize = 80;
/// Output that a connection may leave unread even when its shard is full.
pub const UNREAD_FLOOR_BYTES: usize = 2 * CREDIT_LOT_BYTES;
/// A client that takes longer than this to read so much has stopped reading.
pub const UNREAD_PATIENCE_MS: u64 = 10_000;
pub const UNREAD_PROGRESS_BYTES: usize = 256 * KIB;
/// How often it is then asked whether others need the memory.
pub const UNREAD_REVIEW_MS: u64 = 1_000;
/// A connection's channels, and a channel's consumers, that are allowed even when the shard is full.
pub const CHANNELS_FLOOR: usize = 16;
pub const CONSUMERS_FLOOR_BYTES: usize = KIB;
/// The queues that a message may then still reach: its channel keeps their list.
pub const ROUTE_QUEUES_FLOOR: usize = 128;
/// Half-sent messages and open transactions that a connection may hold even when its shard is full.
pub const HOARD_FLOOR_BYTES: usize = 64 * KIB;
/// Each connection overshoots the budget for those by up to two floors before it pauses. This is room for 128.
pub const HOARD_SLACK_BYTES: usize = 128 * 2 * HOARD_FLOOR_BYTES;
/// How long a connection waits for another to finish its message or transaction.
pub const HOARD_PATIENCE_MS: u64 = 10_000;
/// `basic.get`s that one connection may have under way: no window covers their answers.
pub const GETS_MAX: usize = 8;

// Features of queues

/// Dead letters of one queue that may be on their way at once: more than a publisher adds during a
/// group commit, or a delayed exchange would fall ever further behind it.
pub const DEAD_LETTER_WINDOW_BYTES: usize = 2 * PUBLISH_WINDOW_BYTES;
/// A refused dead letter is offered again after a pause that doubles between these bounds.
pub const RETRY_MIN_MS: u64 = 1;
pub const RETRY_MAX_MS: u64 = 1_000;
/// How long before its time a waiting message is read from disk: enough for thousands of small reads.
pub const LEAD_MS: u64 = 1_000;
/// Messages that may wait for their busy groups while later ones pass: 5 MiB of bookkeeping.
pub const GROUP_LOOK_AHEAD: usize = 100_000;
/// How far a stream may outgrow its limit for a reader that is behind. RabbitMQ keeps up to a whole segment more,
/// so its users' readers survive bursts beyond a small limit.
pub const STREAM_GRACE_BYTES: usize = 64 * MIB;
/// RabbitMQ's default for quorum queues.
pub const DELIVERY_LIMIT: u32 = 20;

// Storage

/// The unit of reading a backlog: long enough for the disk's bandwidth, short enough to cache many.
pub const EXTENT_BYTES: usize = MIB;
/// Extents that are read ahead of a queue's consumers.
pub const READ_AHEAD_EXTENTS: usize = 2;
/// Extents that one shard reads at a time, which bounds the memory of loads that nobody has seen yet.
pub const LOADS_IN_FLIGHT: usize = 8;
/// Publishers are held while this much waits for the log.
pub const LOG_BACKLOG_BYTES: usize = 8 * MIB;
/// Acknowledgements that nobody waits for are synced within this time: well under the promised second.
pub const LAZY_COMMIT_MS: u64 = 200;
/// How often disk space is reclaimed while messages are acknowledged, and a failed job is tried again.
pub const RECLAIM_MS: u64 = 1_000;
/// Bytes in queues without consumers count this many times towards a spill: nobody will want them soon.
pub const COLD_WEIGHT: usize = 8;

/// One shard's share of memory and disk.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Messages that are only in memory go to disk at this size; publishers are held at twice it.
    pub spill_bytes: usize,
    /// Messages read back from disk.
    pub cache_bytes: usize,
    /// Publishes, deliveries and dead letters in transit, each.
    pub transit_bytes: usize,
    /// Half-sent messages and open transactions.
    pub hoard_bytes: usize,
    /// Deliveries that clients haven't read; and as much again for returns and gets.
    pub unread_bytes: usize,
    /// Deliveries that await acknowledgement, in messages.
    pub unacked: u64,
    /// Channels and consumers.
    pub upkeep_bytes: usize,
    /// Queues, exchanges and bindings, in the whole broker.
    pub declared_bytes: usize,
    /// One of the shard's two log files.
    pub log_bytes: usize,
    /// Queues that a checkpoint deals with in one turn.
    pub queues_per_step: usize,
    pub message_bytes: usize,
    pub connections: usize,
}

impl Budget {
    /// Divides the broker's memory and the capacity of its file system among `shards`.
    pub fn new(
        shards: usize,
        memory_bytes: usize,
        disk_bytes: usize,
        message_bytes: usize,
        connections: usize,
    ) -> Self {
        let (memory, disk) = (memory_bytes / shards, disk_bytes / shards);
        // Whatever is still queued when a log is full is written again, but a start after a crash reads all logs.
        let log_bytes = (disk / 16).clamp(MIB, (512 * MIB / shards).clamp(32 * MIB, 64 * MIB));
        let transit_bytes = (memory / 16).clamp(2 * MIB, 64 * MIB);
        Self {
            spill_bytes: (memory / 8).clamp(MIB, 24 * MIB).min(log_bytes),
            cache_bytes: (memory / 4).clamp(2 * MIB, 256 * MIB),
            transit_bytes,
            hoard_bytes: memory / 4,
            // So that neither small messages nor one large one can fill it.
            unread_bytes: memory / 8 + 2 * transit_bytes + message_bytes,
            unacked: ((memory / 4).max(4 * MIB) / UNACKED_BYTES) as u64,
            upkeep_bytes: (memory / 4).max(4 * MIB),
            declared_bytes: (memory_bytes / 2).max(16 * MIB),
            log_bytes,
            // About a millisecond's worth.
            queues_per_step: 1024,
            message_bytes,
            connections: connections / shards,
        }
    }

    pub fn sockets(&self) -> usize {
        self.connections + REFUSED_CONNECTIONS
    }

    /// The disk that a shard may yet need once publishers are blocked: for its logs to reach their
    /// size, for a checkpoint and for recovery.
    pub fn disk_reserve_bytes(&self) -> usize {
        4 * self.log_bytes
    }
}
