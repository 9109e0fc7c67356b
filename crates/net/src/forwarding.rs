//! One forwarded TCP connection, through the control socket of a running `ssh`.
//!
//! `ssh -W` and `ssh -L` do not tell a closed port from a silent one, or from an sshd that forbids
//! forwarding. The control socket's proxy mode does. OpenSSH's PROTOCOL.mux describes it, and RFC
//! 4254 has the messages of the channel.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, MutexGuard, PoisonError};

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, Notify, Semaphore, oneshot};

const HELLO: [u32; 2] = [1, 4];
const ENTER_PROXY_MODE: [u32; 2] = [0x1000_000f, 0];
const PROXY_MODE_ENTERED: u32 = 0x8000_000f;

const OPEN: u8 = 90;
const OPEN_CONFIRMATION: u8 = 91;
const WINDOW_ADJUST: u8 = 93;
const DATA: u8 = 94;
const END_OF_FILE: u8 = 96;
const CLOSE: u8 = 97;
const ADMINISTRATIVELY_PROHIBITED: u32 = 1;

/// These two sizes are OpenSSH's own for a forwarded connection.
const WINDOW_BYTES: u32 = 2 << 20;
const PACKET_BYTES: u32 = 32 << 10;
const LONGEST_FRAME: u32 = 256 << 10;

pub(crate) enum Refusal {
    Prohibited,
    /// The host tried, and gives this reason.
    ConnectFailed(String),
    Disconnected,
}

/// The control socket of one run of `ssh`.
///
/// ssh exits if a client leaves while a channel is being opened, or after one has failed to open.
/// So a client is never closed: it waits for each answer, and is then kept for the next channel.
#[derive(Debug)]
pub struct ControlSocket {
    path: PathBuf,
    idle_clients: std::sync::Mutex<Vec<UnixStream>>,
}

impl ControlSocket {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            idle_clients: std::sync::Mutex::default(),
        }
    }

    pub(crate) async fn open(
        self: Arc<Self>,
        host: String,
        port: u16,
    ) -> Result<DuplexStream, Refusal> {
        let (answer, answered) = oneshot::channel();
        // This task goes on after the caller has given up. The caller sees a failure as the end of
        // its stream.
        tokio::spawn(async move {
            let mut client = self.client().await?;
            match Channel::open(&mut client, &host, port).await? {
                Ok(channel) => {
                    let (ours, theirs) = tokio::io::duplex(PACKET_BYTES as usize * 4);
                    drop(answer.send(Ok(theirs)));
                    channel.relay(&mut client, ours).await?;
                }
                Err(refusal) => drop(answer.send(Err(refusal))),
            }
            self.idle_clients().push(client);
            io::Result::Ok(())
        });
        answered.await.unwrap_or(Err(Refusal::Disconnected))
    }

    async fn client(&self) -> io::Result<UnixStream> {
        if let Some(client) = self.idle_clients().pop() {
            return Ok(client);
        }
        let mut client = UnixStream::connect(&self.path).await?;
        client.write_all(&frame(&numbers(&HELLO))).await?;
        read_frame(&mut client).await?;
        client
            .write_all(&frame(&numbers(&ENTER_PROXY_MODE)))
            .await?;
        if number(&mut read_frame(&mut client).await?)? != PROXY_MODE_ENTERED {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(client)
    }

    fn idle_clients(&self) -> MutexGuard<'_, Vec<UnixStream>> {
        self.idle_clients
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

struct Channel {
    /// The host chooses this number for the channel.
    number: u32,
    window: u32,
    largest_packet: u32,
}

impl Channel {
    async fn open(
        client: &mut UnixStream,
        host: &str,
        port: u16,
    ) -> io::Result<Result<Self, Refusal>> {
        let request = [
            frame(b"direct-tcpip"),
            numbers(&[0, WINDOW_BYTES, PACKET_BYTES]),
            frame(host.as_bytes()),
            numbers(&[port.into()]),
            // The protocol asks for the caller's address and port, which only go into sshd's log.
            frame(b"127.0.0.1"),
            numbers(&[0]),
        ];
        client.write_all(&message(OPEN, &request.concat())).await?;
        let (kind, mut answer) = read_message(client).await?;
        if kind == OPEN_CONFIRMATION {
            return Ok(Ok(Self {
                number: number(&mut answer)?,
                window: number(&mut answer)?,
                largest_packet: number(&mut answer)?,
            }));
        }
        if number(&mut answer)? == ADMINISTRATIVELY_PROHIBITED {
            return Ok(Err(Refusal::Prohibited));
        }
        Ok(Err(Refusal::ConnectFailed(
            String::from_utf8_lossy(&string(&mut answer)?).into_owned(),
        )))
    }

    /// Copies both ways, and returns once both sides have closed the channel.
    async fn relay(self, client: &mut UnixStream, caller: DuplexStream) -> io::Result<()> {
        let (mut from_caller, mut to_caller) = tokio::io::split(caller);
        let (mut from_host, to_host) = client.split();
        // Nothing may follow our CLOSE, so the writer is taken away with it.
        let to_host = Mutex::new(Some(to_host));
        let send = async |kind: u8, body: &[u8]| {
            let mut slot = to_host.lock().await;
            if let Some(writer) = slot.as_mut() {
                writer
                    .write_all(&message(kind, &[&self.number.to_be_bytes(), body].concat()))
                    .await?;
            }
            slot.take_if(|_| kind == CLOSE);
            io::Result::Ok(())
        };
        let window = Semaphore::new(self.window as usize);
        let host_has_closed = Notify::new();

        let upward = async {
            let mut buffer = vec![0; self.largest_packet.min(PACKET_BYTES) as usize];
            loop {
                let length = tokio::select! {
                    read = from_caller.read(&mut buffer) => read?,
                    () = host_has_closed.notified() => 0,
                };
                match window.acquire_many(length as u32).await {
                    Ok(room) if length > 0 => room.forget(),
                    _ => return send(CLOSE, &[]).await,
                }
                send(DATA, &frame(&buffer[..length])).await?;
            }
        };
        let downward = async {
            loop {
                let (kind, mut body) = read_message(&mut from_host).await?;
                match kind {
                    DATA => {
                        let data = string(&mut body)?;
                        // What comes after the caller has left is dropped.
                        let _ = to_caller.write_all(&data).await;
                        send(WINDOW_ADJUST, &numbers(&[data.len() as u32])).await?;
                    }
                    WINDOW_ADJUST => {
                        let room = Semaphore::MAX_PERMITS / 2 - window.available_permits();
                        window.add_permits(room.min(number(&mut body)? as usize));
                    }
                    END_OF_FILE => to_caller.shutdown().await?,
                    CLOSE => break,
                    _ => {}
                }
            }
            window.close();
            host_has_closed.notify_one();
            Ok(())
        };
        tokio::try_join!(upward, downward).map(drop)
    }
}

fn numbers(values: &[u32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_be_bytes())
        .collect()
}

/// Puts the length in front, which is how both a string and a whole packet are written.
fn frame(content: &[u8]) -> Vec<u8> {
    let mut framed = Vec::with_capacity(content.len() + 4);
    framed.put_u32(content.len() as u32);
    framed.put_slice(content);
    framed
}

/// The first byte is the length of the padding, and there is none.
fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    frame(&[&[0, kind], body].concat())
}

async fn read_frame(control: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let length = control.read_u32().await?;
    if length > LONGEST_FRAME {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut content = vec![0; length as usize];
    control.read_exact(&mut content).await?;
    Ok(content.into())
}

/// Returns the message's kind, and what follows the channel's number.
async fn read_message(control: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Bytes)> {
    let mut body = read_frame(control).await?;
    let [_padding, kind] = body.try_get_u16().map_err(io::Error::other)?.to_be_bytes();
    number(&mut body)?;
    Ok((kind, body))
}

fn number(body: &mut Bytes) -> io::Result<u32> {
    body.try_get_u32().map_err(io::Error::other)
}

fn string(body: &mut Bytes) -> io::Result<Bytes> {
    let length = number(body)? as usize;
    Ok(body.split_to(length.min(body.len())))
}
