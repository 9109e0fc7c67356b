//! Closes a member to clients, and opens it again.

use host::Host;
use member_config::Side;

use super::contents::ClusterDirectory;
use super::error::DirectoryError;
use super::file_set::FileSet;
use super::member::MemberFiles;
use super::under_way::ClosedMember;

impl ClusterDirectory {
    /// Moves the member to another client port. Returns the copy of its present files, which the
    /// caller must write with this change.
    pub fn close_to_clients(&mut self, closed: ClosedMember) -> Result<FileSet, DirectoryError> {
        let backup = self.path.join(&closed.backup);
        let Some(member) = self
            .members
            .iter_mut()
            .find(|member| **member.name() == *closed.name)
        else {
            return Ok(FileSet::new());
        };
        let open_files = member.files(&backup)?;
        let listen = Side::Client.flags().listen;
        // Unix sockets are left out, since a client may use one.
        let urls = member
            .settings
            .urls(listen)
            .into_iter()
            .filter(|url| url.dial_port() == member.address.client.dial_port());
        let moved = text::distinct(urls.map(|url| url.with_port(closed.port).to_string()));
        let alone = || member.address.client.with_port(closed.port).to_string();
        let value = if moved.is_empty() {
            alone()
        } else {
            moved.join(",")
        };
        member.settings.set(listen, &value)?;
        member.settings.unset("listen-client-http-urls")?;
        self.known.closed = Some(closed);
        Ok(open_files)
    }

    /// Gives a member that is closed its own settings back, byte for byte.
    pub fn open_to_clients(&mut self, host: &dyn Host) -> Result<(), DirectoryError> {
        let Some(closed) = &self.known.closed else {
            return Ok(());
        };
        if let Some(member) = self
            .members
            .iter_mut()
            .find(|member| **member.name() == *closed.name)
        {
            member.settings = MemberFiles::read(
                host,
                &self.path.join(&closed.backup),
                member.placement.clone(),
            )?
            .settings;
        }
        self.known.closed = None;
        Ok(())
    }

    /// Returns the port that a member listens on while it is closed to clients.
    pub fn closed_port(&self, name: &str) -> Option<u16> {
        Some(
            self.known
                .closed
                .as_ref()
                .filter(|closed| closed.name == name)?
                .port,
        )
    }
}
