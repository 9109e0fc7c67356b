//! Encrypting snapshots with age.
#![expect(
    deprecated,
    reason = "age prefers its post-quantum keys, and most keys in use are X25519"
)]

use std::io::{self, Write};
use std::rc::Rc;

use age::stream::StreamWriter;
use age::{Encryptor, IdentityFile, pq, x25519};
use report::codes::general;
use report::{Finding, Source};

/// These are the keys that encrypted snapshots are opened with.
#[derive(Clone, Default)]
pub struct Identities(Vec<Rc<dyn age::Identity>>);

impl Identities {
    /// Adds the keys of a file as `age-keygen` writes it.
    pub fn add(&mut self, file: &Source) -> Result<(), Finding> {
        let lines: String = file
            .text()
            .lines()
            .map(|line| format!("{}\n", line.trim()))
            .collect();
        let parsed = IdentityFile::from_buffer(lines.as_bytes())
            .ok()
            .and_then(|file| file.into_identities().ok());
        let keys = parsed.filter(|keys| !keys.is_empty()).ok_or_else(|| {
            let message = format!("{} is not a file of age identities", file.name());
            general::USAGE.finding(
                message,
                "name the file that age-keygen wrote, with its line AGE-SECRET-KEY-",
            )
        })?;
        self.0.extend(
            keys.into_iter()
                .map(|key| Rc::from(key as Box<dyn age::Identity>)),
        );
        Ok(())
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &dyn age::Identity> {
        self.0.iter().map(|key| &**key)
    }
}

/// These are the keys that a snapshot is encrypted to. age does not mix the two kinds.
#[derive(Clone, Default)]
pub struct Recipients {
    keys: Vec<Rc<dyn age::Recipient>>,
    are_post_quantum: bool,
}

impl Recipients {
    /// What is given in a recipient's place may be its secret key, so no message repeats it.
    pub fn parse(texts: &[&str]) -> Result<Self, Finding> {
        fn all<Key: age::Recipient + std::str::FromStr + 'static>(
            texts: &[&str],
        ) -> Option<Vec<Rc<dyn age::Recipient>>> {
            texts
                .iter()
                .map(|text| {
                    Some(Rc::new(text.trim().parse::<Key>().ok()?) as Rc<dyn age::Recipient>)
                })
                .collect()
        }
        let classic = all::<x25519::Recipient>(texts).map(|keys| Self {
            keys,
            are_post_quantum: false,
        });
        classic
            .or_else(|| {
                Some(Self {
                    keys: all::<pq::Recipient>(texts)?,
                    are_post_quantum: true,
                })
            })
            .ok_or_else(|| {
                let fix = "pass what age-keygen -y FILE prints: all age1..., or all age1pq1...";
                general::USAGE.finding(
                    "--encrypt-to is not a recipient of age, or they are of two kinds",
                    fix,
                )
            })
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Adds one more key, which is never stored. With it a run reads back what it has just
    /// encrypted.
    pub fn and_this_run(&self) -> (Self, Identities) {
        let (own, public): (Rc<dyn age::Identity>, Rc<dyn age::Recipient>) =
            match self.are_post_quantum {
                _ if self.is_empty() => return Default::default(),
                true => {
                    let key = Rc::new(pq::Identity::generate());
                    (key.clone(), Rc::new(key.to_public()))
                }
                false => {
                    let key = Rc::new(x25519::Identity::generate());
                    (key.clone(), Rc::new(key.to_public()))
                }
            };
        (
            Self {
                keys: self.keys.iter().cloned().chain([public]).collect(),
                ..*self
            },
            Identities(vec![own]),
        )
    }
}

pub enum Writer<Target: Write> {
    Plain(Target),
    Encrypted(Box<StreamWriter<Target>>),
}

impl<Target: Write> Writer<Target> {
    /// It encrypts if there is a recipient.
    pub fn new(target: Target, recipients: &Recipients) -> io::Result<Self> {
        if recipients.is_empty() {
            return Ok(Self::Plain(target));
        }
        let encryptor = Encryptor::with_recipients(recipients.keys.iter().map(|key| &**key));
        Ok(Self::Encrypted(Box::new(
            encryptor.map_err(io::Error::other)?.wrap_output(target)?,
        )))
    }

    pub fn write(&mut self, piece: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(target) => target.write_all(piece),
            Self::Encrypted(stream) => stream.write_all(piece),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Plain(mut target) => target.flush(),
            Self::Encrypted(stream) => stream.finish()?.flush(),
        }
    }
}
