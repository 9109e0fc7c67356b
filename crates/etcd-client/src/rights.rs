//! What etcd's own auth lets a user do, as its roles tell. Nothing is written to find out.

use futures_util::future::try_join_all;

use super::client::end_of_prefix;
use super::messages::{NameRequest, Permission, Role, User};
use super::{CallError, Client};

/// The API servers agree through this key, which lies outside their prefix, on who compacts.
pub const COMPACTION_KEY: &str = "compact_rev_key";

const READ: i32 = 0;
const WRITE: i32 = 1;

/// These are the rights of a user without the root role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights {
    pub writes_prefix: bool,
    /// This tells whether the user may both read and write that key.
    pub has_compaction_key: bool,
}

impl Client {
    /// `user` must be the caller. Returns None if it may do everything.
    pub async fn rights(&self, user: &str, prefix: &str) -> Result<Option<Rights>, CallError> {
        // Only root may ask for a hash, or anyone while auth is off. One of a revision to come is
        // refused at no cost, while each call of the Auth service adds an entry to the log.
        if !self
            .hash(Some(i64::MAX))
            .await
            .is_err_and(|error| error.is_denied())
        {
            return Ok(None);
        }
        let User { roles } = self
            .call(
                "Auth/UserGet",
                NameRequest {
                    name: user.to_owned(),
                },
            )
            .await?;
        let roles = try_join_all(
            roles
                .into_iter()
                .map(|name| self.call::<Role>("Auth/RoleGet", NameRequest { name })),
        );
        let grants: Vec<_> = roles
            .await?
            .into_iter()
            .flat_map(|role| role.permissions)
            .collect();
        Ok(Some(Rights::of(&grants, prefix)))
    }
}

impl Rights {
    fn of(grants: &[Permission], prefix: &str) -> Self {
        let without = |kind| grants.iter().filter(move |grant| grant.kind != kind);
        let key = COMPACTION_KEY.as_bytes();
        Self {
            writes_prefix: covers(without(READ), prefix.as_bytes(), &end_of_prefix(prefix)),
            has_compaction_key: [READ, WRITE]
                .into_iter()
                .all(|kind| covers(without(kind), key, &after(key))),
        }
    }
}

/// Tells whether the grants together leave no gap from `start` up to `end`.
fn covers<'a>(grants: impl Iterator<Item = &'a Permission>, start: &[u8], end: &[u8]) -> bool {
    let mut grants: Vec<_> = grants.collect();
    grants.sort_by_key(|grant| &grant.key);
    let mut reached = start.to_vec();
    for grant in grants {
        if grant.key <= reached {
            reached = reached.max(match grant.range_end.as_slice() {
                [] => after(&grant.key),
                [0] => return true,
                range_end => range_end.to_vec(),
            });
        }
    }
    reached.as_slice() >= end
}

/// Returns the very next key.
fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_count_together() {
        const BOTH: i32 = 2;
        type Grant = (i32, &'static str, &'static str);
        let rows: [(&[Grant], bool, bool); 9] = [
            (&[], false, false),
            (&[(BOTH, "/registry/", "/registry0")], true, false),
            (
                &[
                    (BOTH, "/registry/n", "/registry0"),
                    (WRITE, "/", "/registry/n"),
                ],
                true,
                false,
            ),
            (
                &[
                    (BOTH, "/registry/", "/registry/m"),
                    (BOTH, "/registry/n", "/registry0"),
                ],
                false,
                false,
            ),
            (
                &[
                    (BOTH, "/registry/", "/registry/n"),
                    (READ, "/registry/n", "/registry0"),
                ],
                false,
                false,
            ),
            (
                &[(BOTH, "/registry/", ""), (BOTH, COMPACTION_KEY, "")],
                false,
                true,
            ),
            (
                &[(READ, COMPACTION_KEY, ""), (WRITE, "c", "d")],
                false,
                true,
            ),
            (&[(WRITE, "\0", "\0")], true, false),
            (&[(BOTH, "/", "\0")], true, true),
        ];
        for (grants, writes_prefix, has_compaction_key) in rows {
            let grant = |&(kind, key, end): &Grant| Permission {
                kind,
                key: key.into(),
                range_end: end.into(),
            };
            let rights = Rights::of(&grants.iter().map(grant).collect::<Vec<_>>(), "/registry/");
            assert_eq!(
                rights,
                Rights {
                    writes_prefix,
                    has_compaction_key
                },
                "{grants:?}"
            );
        }
    }
}
