//! Stands between feedflip and a database's server, to cut or slow down their connection.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

/// What happens to a piece of what the client sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Pass,
    /// The server gets it, and the client no reply.
    LoseReply,
}

/// Returns its own port. `decide` sees each piece first, and may take its time over it.
pub fn relay(upstream: u16, decide: impl FnMut(&str) -> Fate + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, decide) = (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(decide)));
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let decide = Arc::clone(&decide);
            std::thread::spawn(move || {
                serve(client, upstream, |text| decide.lock().unwrap()(text))
            });
        }
    });
    port
}

fn serve(mut client: TcpStream, upstream: u16, decide: impl Fn(&str) -> Fate) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", upstream))?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut replies, mut back) = (server.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || {
        io::copy(&mut replies, &mut back).and(back.shutdown(Shutdown::Both))
    });
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let fate = decide(&String::from_utf8_lossy(&buffer[..length]));
        if fate == Fate::LoseReply {
            client.shutdown(Shutdown::Both)?;
        }
        server.write_all(&buffer[..length])?;
        if fate == Fate::LoseReply {
            break;
        }
    }
    server.shutdown(Shutdown::Write)
}
