//! One input that many commands read, each from its start and at its own pace.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use host::parallel::locked;

const CHUNK: usize = 64 << 10;

/// Reads from the source only as far as some command has got, so an input that never ends holds nothing up.
pub struct Input {
    source: Mutex<Box<dyn Read + Send>>,
    /// What each read gave. An empty chunk or an error is the last.
    chunks: Mutex<Vec<Result<Arc<[u8]>, String>>>,
}

impl Input {
    pub fn new(source: Box<dyn Read + Send>) -> Arc<Self> {
        Arc::new(Self {
            source: Mutex::new(source),
            chunks: Mutex::default(),
        })
    }

    /// Returns at the input's end, or when the command stops reading. An error is the source's.
    pub fn copy_to(&self, command: &mut impl Write) -> Result<(), String> {
        for index in 0.. {
            let chunk = self.chunk(index)?;
            if chunk.is_empty() || command.write_all(&chunk).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn chunk(&self, index: usize) -> Result<Arc<[u8]>, String> {
        let known = || locked(&self.chunks).get(index).cloned();
        if let Some(chunk) = known() {
            return chunk;
        }
        let mut source = locked(&self.source);
        // Another thread may have read it while this one waited.
        known().unwrap_or_else(|| {
            let mut buffer = vec![0; CHUNK];
            let chunk = loop {
                match source.read(&mut buffer) {
                    Ok(length) => break Ok(buffer[..length].into()),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => break Err(format!("can't read standard input: {error}")),
                }
            };
            locked(&self.chunks).push(chunk.clone());
            chunk
        })
    }
}
