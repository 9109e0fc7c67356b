//! Encrypting snapshots and keys with age.
#![expect(
    deprecated,
    reason = "age prefers its post-quantum keys, and most keys in use are X25519"
)]

use std::io::{self, Read, Write};
use std::path::Path;
use std::rc::Rc;

use age::armor::{ArmoredReader, ArmoredWriter, Format};
use age::secrecy::zeroize::Zeroizing;
use age::secrecy::{ExposeSecret, SecretString};
use age::stream::StreamWriter;
use age::{DecryptError, Decryptor, Encryptor, IdentityFile, pq, x25519};
use aws_lc_rs::digest::{Context, SHA256};
use report::codes::{general, snapshot};
use report::{Finding, Location, Source};

/// These are the keys that encrypted files are opened with.
#[derive(Clone, Default)]
pub struct Identities(Vec<Rc<dyn age::Identity>>);

impl std::fmt::Debug for Identities {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Identities({})", self.0.len())
    }
}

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

    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Opens a small file, binary or armored. `path` names it in the error.
    pub fn decrypt(&self, bytes: &[u8], path: &Path) -> Result<Zeroizing<Vec<u8>>, Finding> {
        let mut plain = Zeroizing::new(Vec::new());
        Decryptor::new_buffered(ArmoredReader::new(bytes))
            .and_then(|decryptor| decryptor.decrypt(self.keys()))
            .and_then(|mut stream| Ok(stream.read_to_end(&mut plain)?))
            .map_err(|error| match error {
                DecryptError::NoMatchingKeys => self.do_not_open(path),
                other => snapshot::DAMAGED
                    .finding(
                        format!("{} is damaged: {other}", path.display()),
                        "fetch the file again",
                    )
                    .at(&Location::of_file(path)),
            })?;
        Ok(plain)
    }

    pub fn do_not_open(&self, path: &Path) -> Finding {
        let given = if self.is_empty() {
            "no identity is given"
        } else {
            "not to the identity given"
        };
        snapshot::ENCRYPTED
            .finding(
                format!("{} is encrypted with age, and {given}", path.display()),
                "pass --identity FILE, with the key of a recipient that it was encrypted to",
            )
            .at(&Location::of_file(path))
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &dyn age::Identity> {
        self.0.iter().map(|key| &**key)
    }
}

/// Returns an age file, binary or armored, in its armored form.
pub fn armored(bytes: &[u8]) -> io::Result<String> {
    let mut writer = ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?;
    io::copy(&mut ArmoredReader::new(bytes), &mut writer)?;
    String::from_utf8(writer.finish()?).map_err(io::Error::other)
}

/// These are the keys that a file is encrypted to. age does not mix the two kinds.
#[derive(Clone, Default)]
pub struct Recipients {
    keys: Vec<Rc<dyn age::Recipient>>,
    /// These are the same keys, as age writes them.
    names: Vec<String>,
    are_post_quantum: bool,
}

impl std::fmt::Debug for Recipients {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(&self.names).finish()
    }
}

/// This is a key that was made for one file.
pub struct NewKey {
    /// These are the earlier recipients and this key.
    pub recipients: Recipients,
    pub identities: Identities,
    /// This is its line in a file of identities.
    pub secret: SecretString,
}

impl Recipients {
    /// What is given in a recipient's place may be its secret key, so no message repeats it. `origin`
    /// is the flag or the file.
    pub fn parse(texts: &[&str], origin: &str) -> Result<Self, Finding> {
        fn all<Key: age::Recipient + std::str::FromStr + 'static>(
            names: &[String],
        ) -> Option<Vec<Rc<dyn age::Recipient>>> {
            names
                .iter()
                .map(|name| Some(Rc::new(name.parse::<Key>().ok()?) as Rc<dyn age::Recipient>))
                .collect()
        }
        let names: Vec<_> = texts.iter().map(|text| text.trim().to_owned()).collect();
        let classic = all::<x25519::Recipient>(&names);
        let are_post_quantum = classic.is_none();
        let keys = classic
            .or_else(|| all::<pq::Recipient>(&names))
            .ok_or_else(|| {
                general::USAGE.finding(
                    format!("{origin} is not an age recipient, or the recipients are of two kinds"),
                    "give what age-keygen -y FILE prints: all age1..., or all age1pq1...",
                )
            })?;
        Ok(Self {
            keys,
            names,
            are_post_quantum,
        })
    }

    /// Reads a file as `age --recipients-file` does.
    pub fn read(file: &Source) -> Result<Self, Finding> {
        let lines = file.text().lines().map(str::trim);
        let names: Vec<_> = lines
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .collect();
        Self::parse(&names, &format!("a line of {}", file.name()))
    }

    pub fn text(&self) -> String {
        self.names.iter().map(|name| format!("{name}\n")).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn with_new_key(&self) -> NewKey {
        let (own, public, name, secret): (Rc<dyn age::Identity>, Rc<dyn age::Recipient>, _, _) =
            if self.are_post_quantum {
                let key = pq::Identity::generate();
                let (public, secret) = (key.to_public(), key.to_string());
                (
                    Rc::new(key),
                    Rc::new(public.clone()),
                    public.to_string(),
                    secret,
                )
            } else {
                let key = x25519::Identity::generate();
                let (public, secret) = (key.to_public(), key.to_string());
                (
                    Rc::new(key),
                    Rc::new(public.clone()),
                    public.to_string(),
                    secret,
                )
            };
        let mut recipients = self.clone();
        recipients.keys.push(public);
        recipients.names.push(name);
        NewKey {
            recipients,
            identities: Identities(vec![own]),
            secret: secret.expose_secret().into(),
        }
    }

    /// Adds a key that is never stored, unless there is no recipient. With it a run reads back what it
    /// has just encrypted.
    pub fn and_this_run(&self) -> (Self, Identities) {
        if self.is_empty() {
            return Default::default();
        }
        let NewKey {
            recipients,
            identities,
            ..
        } = self.with_new_key();
        (recipients, identities)
    }

    /// Encrypts a small file. It fails if there is no recipient.
    pub fn encrypt(&self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let mut stream = self.wrap(Vec::new())?;
        stream.write_all(plain)?;
        stream.finish()
    }

    fn wrap<Target: Write>(&self, target: Target) -> io::Result<StreamWriter<Target>> {
        Encryptor::with_recipients(self.keys.iter().map(|key| &**key))
            .map_err(io::Error::other)?
            .wrap_output(target)
    }
}

/// Writes a snapshot, and encrypts it if there is a recipient.
pub struct Writer<Target: Write>(Output<Target>);

enum Output<Target: Write> {
    Plain(Target),
    Encrypted(Box<StreamWriter<Hashed<Target>>>),
}

struct Hashed<Target> {
    target: Target,
    digest: Context,
}

impl<Target: Write> Writer<Target> {
    pub fn new(target: Target, recipients: &Recipients) -> io::Result<Self> {
        if recipients.is_empty() {
            return Ok(Self(Output::Plain(target)));
        }
        let hashed = Hashed {
            target,
            digest: Context::new(&SHA256),
        };
        Ok(Self(Output::Encrypted(Box::new(recipients.wrap(hashed)?))))
    }

    /// Returns the SHA-256 of an encrypted file. A plain snapshot ends in its own.
    pub fn finish(self) -> io::Result<Option<String>> {
        match self.0 {
            Output::Plain(mut target) => target.flush().map(|()| None),
            Output::Encrypted(stream) => {
                let mut hashed = stream.finish()?;
                hashed.flush()?;
                Ok(Some(hex::encode(hashed.digest.finish())))
            }
        }
    }
}

impl<Target: Write> Write for Writer<Target> {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Output::Plain(target) => target.write(piece),
            Output::Encrypted(stream) => stream.write(piece),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Output::Plain(target) => target.flush(),
            Output::Encrypted(stream) => stream.flush(),
        }
    }
}

impl<Target: Write> Write for Hashed<Target> {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.target.write_all(piece)?;
        self.digest.update(piece);
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.target.flush()
    }
}
