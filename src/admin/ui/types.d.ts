// What the API answers, as far as the pages use it. Only the type checker reads this.

type Child = Node | string | number | false | null | undefined | Child[];
type Fields = Record<string, unknown>;
type Rate = { rate: number };
type Named = { vhost: string; name: string };

interface Paged<T> {
  items: T[];
  total_count: number;
  filtered_count: number;
  page_count: number;
}

interface Depth {
  messages: number;
  messages_ready: number;
  messages_unacknowledged: number;
  messages_delayed: number;
  messages_dlx: number;
}

interface MessageStats {
  publish_details: Rate;
  deliver_get_details: Rate;
  ack_details: Rate;
  redeliver_details: Rate;
}

interface Overview {
  product_version: string;
  node: string;
  message_stats: MessageStats;
  queue_totals: Depth;
  object_totals: Record<"connections" | "channels" | "consumers" | "queues" | "exchanges", number>;
  listeners?: { protocol: string; ip_address: string; port: number }[];
}

interface Machine {
  uptime: number;
  processors: number;
  mem_limit: number;
  disk_free_limit: number;
  disk_free_alarm: boolean;
  sockets_total: number;
}

interface Traffic {
  at: number;
  publish: number;
  deliver_get: number;
  ack: number;
  redeliver: number;
  messages_ready: number;
  messages_unacknowledged: number;
}

interface Sample extends Traffic {
  unroutable: number;
  mem_used: number | null;
  mem_messages: number;
  disk_free: number | null;
  busy: number[];
}

interface Shard {
  shard: number;
  cpu: number;
  busy: number;
  queues: number;
  connections: number;
  messages: number;
  memory: number;
  rate: number;
  hottest_queues: (Named & Rate)[];
}

interface Queue extends Named, Depth {
  type: string;
  state: string;
  shard: number;
  durable: boolean;
  auto_delete: boolean;
  exclusive: boolean;
  arguments: Fields;
  policy: string | null;
  operator_policy: string | null;
  effective_policy_definition: Fields;
  consumers: number;
  memory: number;
  message_bytes_ready: number;
  message_stats?: MessageStats;
  consumer_details: Consumer[];
}

interface Exchange extends Named {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Fields;
  policy?: string;
  messages_delayed?: number;
}

interface Link {
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
}

interface Binding extends Link {
  vhost: string;
  routing_key: string;
  properties_key: string;
  arguments: Fields;
}

interface Way {
  queues: string[];
  hops: (Link & { alternate: boolean })[];
}

interface Connection extends Named {
  user: string;
  state: string;
  ssl: boolean;
  auth_mechanism: string;
  peer_host: string;
  peer_port: number;
  connected_at: number;
  timeout: number;
  frame_max: number;
  channels: number;
  recv_oct: number;
  send_oct: number;
  client_properties: Fields;
  user_provided_name?: string;
}

interface Channel {
  number: number;
  confirm: boolean;
  transactional: boolean;
  prefetch_count: number;
  consumer_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
  message_stats: { publish: number; deliver_get: number };
}

interface Consumer {
  consumer_tag: string;
  queue: Named;
  channel_details: { number: number; connection_name: string; peer_host: string; peer_port: number; user: string };
  ack_required: boolean;
  exclusive: boolean;
  prefetch_count: number;
  activity_status: string;
}

interface User {
  name: string;
  tags: string[];
}

interface Permission {
  user: string;
  vhost: string;
  configure: string;
  write: string;
  read: string;
}

interface Vhost extends Depth {
  name: string;
  description: string;
  tags: string[];
  default_queue_type: string;
  limits: Record<string, number>;
}

interface Policy extends Named {
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Fields;
}

interface Browsed {
  items: Message[];
  next: string | null;
  messages_ready: number;
}

interface Message {
  id: string;
  queued_at: number;
  exchange: string;
  routing_key: string;
  redelivered: boolean;
  properties: Fields & { headers?: Fields };
  payload: string;
  payload_bytes: number;
  payload_encoding: "string" | "base64";
}

/** A column of a table. */
interface Column<T> {
  title: string;
  cell: (row: T) => Child;
  /** What the API calls it, if it can sort by it. */
  sort?: string;
  /** `main` takes the spare width, and `minor` is left out on narrow screens. */
  style?: string;
  /** Left out unless this holds for some row. */
  when?: (row: T) => unknown;
}

/** An argument that a form offers. Its value is text, unless it has a `unit` or `choices`. */
interface Offer {
  key: string;
  about: string;
  unit?: string;
  choices?: (string | boolean)[];
}

// Newer than the checker's library.
interface JSON {
  rawJSON(text: string): object;
}
