//! URLs, routes and proxies, whatever protocol is spoken over them.

mod addresses;
mod dialer;
mod download;
mod endpoint;
mod forwarding;
pub mod proxy;

pub use addresses::{KernelTables, default_route_addresses, is_global_unicast};
pub use dialer::{DialError, Dialer, Gateway, Socket, resolve};
pub use download::download;
pub use endpoint::{Endpoint, EndpointError, Scheme, UrlHost, best_url};
pub use forwarding::ControlSocket;
use report::Finding;
use report::codes::general;
use tokio::runtime::{Builder, Runtime};

/// Runs network calls on the caller's thread.
pub struct Executor(Runtime);

impl Executor {
    /// Lends one out for some work, and does not wait for a name lookup that timed out and still
    /// runs.
    pub fn with<T, Error: From<Finding>>(
        work: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let executor = Self(runtime.map_err(|error| {
            general::USAGE.finding(format!("cannot start: {error}"), "raise ulimit -n")
        })?);
        let outcome = work(&executor);
        executor.0.shutdown_background();
        outcome
    }

    pub fn wait<T>(&self, call: impl Future<Output = T>) -> T {
        self.0.block_on(call)
    }
}
