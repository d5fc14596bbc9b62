//! Metrics for Prometheus.

use std::sync::Arc;

use crate::runtime::Handle;

pub(super) fn routes() -> axum::Router<Arc<Handle>> {
    axum::Router::new()
}
