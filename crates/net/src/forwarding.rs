//! One forwarded TCP connection, through the control socket of a running `ssh`.
//!
//! `ssh -W` and `ssh -L` do not tell a closed port from a silent one, or from an sshd that forbids
//! forwarding. The control socket's proxy mode does. OpenSSH's PROTOCOL.mux describes it, and RFC
//! 4254 has the messages of the channel.

use std::io;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, Semaphore, oneshot};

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

pub enum Refusal {
    Prohibited,
    /// The host tried, and gives this reason.
    ConnectFailed(String),
    Disconnected,
}

impl From<io::Error> for Refusal {
    fn from(_: io::Error) -> Self {
        Self::Disconnected
    }
}

pub async fn open(socket: PathBuf, host: String, port: u16) -> Result<DuplexStream, Refusal> {
    let (answer, answered) = oneshot::channel();
    // ssh exits if its client leaves before the host has answered. So this task goes on waiting
    // after the caller has given up.
    tokio::spawn(async move {
        match Channel::open(&socket, &host, port).await {
            Ok(channel) => {
                let (ours, theirs) = tokio::io::duplex(PACKET_BYTES as usize * 4);
                if answer.send(Ok(theirs)).is_ok() {
                    // The caller sees any failure as the end of its stream.
                    let _ = channel.relay(ours).await;
                }
            }
            Err(refusal) => drop(answer.send(Err(refusal))),
        }
    });
    answered.await.unwrap_or(Err(Refusal::Disconnected))
}

struct Channel {
    control: UnixStream,
    /// The host chooses this number for the channel.
    number: u32,
    window: u32,
    largest_packet: u32,
}

impl Channel {
    async fn open(socket: &Path, host: &str, port: u16) -> Result<Self, Refusal> {
        let mut control = UnixStream::connect(socket).await?;
        control.write_all(&frame(&numbers(&HELLO))).await?;
        read_frame(&mut control).await?;
        control
            .write_all(&frame(&numbers(&ENTER_PROXY_MODE)))
            .await?;
        if number(&mut read_frame(&mut control).await?)? != PROXY_MODE_ENTERED {
            return Err(Refusal::Prohibited);
        }

        let request = [
            frame(b"direct-tcpip"),
            numbers(&[0, WINDOW_BYTES, PACKET_BYTES]),
            frame(host.as_bytes()),
            numbers(&[port.into()]),
            // The protocol asks for the caller's address and port, which only go into sshd's log.
            frame(b"127.0.0.1"),
            numbers(&[0]),
        ];
        control.write_all(&message(OPEN, &request.concat())).await?;
        let (kind, mut answer) = read_message(&mut control).await?;
        if kind == OPEN_CONFIRMATION {
            return Ok(Self {
                control,
                number: number(&mut answer)?,
                window: number(&mut answer)?,
                largest_packet: number(&mut answer)?,
            });
        }
        if number(&mut answer)? == ADMINISTRATIVELY_PROHIBITED {
            return Err(Refusal::Prohibited);
        }
        Err(Refusal::ConnectFailed(
            String::from_utf8_lossy(&string(&mut answer)?).into_owned(),
        ))
    }

    /// Copies both ways until either side ends. ssh closes the channel when the control socket is
    /// dropped.
    async fn relay(mut self, caller: DuplexStream) -> io::Result<()> {
        let (mut from_caller, mut to_caller) = tokio::io::split(caller);
        let (mut from_host, to_host) = self.control.split();
        let to_host = Mutex::new(to_host);
        let send = async |kind: u8, body: &[u8]| {
            let packet = message(kind, &[&self.number.to_be_bytes(), body].concat());
            to_host.lock().await.write_all(&packet).await
        };
        let window = Semaphore::new(self.window as usize);

        let upward = async {
            let mut buffer = vec![0; self.largest_packet.min(PACKET_BYTES) as usize];
            while let length @ 1.. = from_caller.read(&mut buffer).await? {
                window
                    .acquire_many(length as u32)
                    .await
                    .map_err(io::Error::other)?
                    .forget();
                send(DATA, &frame(&buffer[..length])).await?;
            }
            Ok(())
        };
        let downward = async {
            loop {
                let (kind, mut body) = read_message(&mut from_host).await?;
                match kind {
                    DATA => {
                        let data = string(&mut body)?;
                        to_caller.write_all(&data).await?;
                        send(WINDOW_ADJUST, &numbers(&[data.len() as u32])).await?;
                    }
                    WINDOW_ADJUST => {
                        let room = Semaphore::MAX_PERMITS / 2 - window.available_permits();
                        window.add_permits(room.min(number(&mut body)? as usize));
                    }
                    END_OF_FILE => to_caller.shutdown().await?,
                    CLOSE => return Ok(()),
                    _ => {}
                }
            }
        };
        tokio::select! {
            ended = upward => ended,
            ended = downward => ended,
        }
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
