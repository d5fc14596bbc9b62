// The web interface as people use it: a real browser, the real binary, and a real AMQP client.
// One process runs all of it, because starting a browser takes longer than most tests.

import "./cases/queues.js";
import "./cases/routing.js";
import "./cases/administration.js";
import "./cases/safety.js";
import "./cases/access.js";
import "./cases/api.js";
