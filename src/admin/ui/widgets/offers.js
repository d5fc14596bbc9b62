// The arguments that forms offer.

/** Those that suit an operator policy too. @type {Offer[]} */
const LIMITS = [
  { key: "x-message-ttl", unit: "ms", about: "Messages expire after so many milliseconds" },
  { key: "x-expires", unit: "ms", about: "The queue is deleted after so many milliseconds without use" },
  { key: "x-max-length", unit: "messages", about: "The most ready messages" },
  { key: "x-max-length-bytes", unit: "bytes", about: "The most bytes in the bodies of ready messages" },
  { key: "x-delivery-limit", unit: "times", about: "How often a quorum or retrying queue takes a message back" },
];

/** Those that a policy can set too. @type {Offer[]} */
const CHANGEABLE = [
  ...LIMITS,
  {
    key: "x-overflow",
    choices: ["drop-head", "reject-publish", "reject-publish-dlx"],
    about: "What a full queue does",
  },
  { key: "x-dead-letter-exchange", about: "Where rejected, expired and dropped messages go. Empty for the default" },
  { key: "x-dead-letter-routing-key", about: "The key that dead letters get in the place of their own" },
  { key: "x-consumer-timeout", unit: "ms", about: "Closes a channel that holds a delivery for longer" },
  {
    key: "x-delayed-retry-type",
    choices: ["all", "failed", "returned", "disabled"],
    about: "Which requeued messages wait before they are delivered again",
  },
  { key: "x-delayed-retry-min", unit: "ms", about: "The wait before the first retry" },
  { key: "x-delayed-retry-max", unit: "ms", about: "The longest wait before a retry" },
  { key: "x-max-age", about: "How long a stream keeps messages, such as 7D or 12h" },
];

/** @type {Offer[]} */
export const QUEUE_OFFERS = [
  ...CHANGEABLE,
  { key: "x-max-priority", unit: "1 to 255", about: "Messages have priorities from 0 to this" },
  { key: "x-single-active-consumer", choices: [true, false], about: "One consumer at a time gets everything" },
  { key: "x-group-header", about: "Messages with the same value in this header are handled one at a time, in order" },
];

/** @param {string} key @param {string} type */
export const suitsQueue = (key, type) => key === "x-max-length-bytes" || (key === "x-max-age") === (type === "stream");

/** @type {Offer} */
const ALTERNATE = { key: "alternate-exchange", about: "Takes the messages that match no binding" };

/** @type {Offer[]} */
export const EXCHANGE_OFFERS = [
  ALTERNATE,
  { key: "hash-header", about: "A consistent hash is taken of this header, not of the key" },
  {
    key: "hash-property",
    choices: ["message_id", "correlation_id", "timestamp"],
    about: "A consistent hash is taken of this property, not of the key",
  },
];

/** @type {Offer[]} */
export const BINDING_OFFERS = [
  {
    key: "x-match",
    choices: ["all", "any", "all-with-x", "any-with-x"],
    about: "How many of the other arguments a headers exchange must find in a message",
  },
];

/** @type {Offer[]} */
export const PROPERTY_OFFERS = [
  { key: "content_type", about: "Such as application/json" },
  { key: "priority", unit: "0 to 255", about: "Higher ones are delivered first, where the queue has priorities" },
  { key: "expiration", about: "The message expires after so many milliseconds" },
  { key: "message_id", about: "The message's own id" },
  { key: "correlation_id", about: "The id of the request that this belongs to" },
  { key: "reply_to", about: "The queue for the answer" },
  { key: "type", about: "What kind of message this is" },
];

/** @param {boolean} isOperator @returns {Offer[]} */
export const policyOffers = (isOperator) =>
  (isOperator ? LIMITS : [...CHANGEABLE, ALTERNATE]).map((offer) => ({ ...offer, key: offer.key.replace(/^x-/, "") }));
