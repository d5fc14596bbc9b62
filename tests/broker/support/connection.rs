//! A `lapin` connection, and the runtime that lets tests block on it.

use std::rc::Rc;
use std::sync::LazyLock;

use lapin::uri::AMQPUri;
use tokio::runtime::{Builder, Runtime};

use super::broker::Names;
use super::{PATIENCE, check_test_limit};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

#[track_caller]
pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    check_test_limit();
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await }).expect("the broker answers in time")
}

pub(super) struct Connection {
    pub lapin: lapin::Connection,
    pub names: Rc<Names>,
}

impl Connection {
    #[track_caller]
    pub fn open(uri: AMQPUri, names: Rc<Names>) -> Self {
        let lapin = block_on(lapin::Connection::connect_uri(uri, lapin::ConnectionProperties::default()));
        Self { lapin: lapin.expect("the broker accepts a connection"), names }
    }
}
