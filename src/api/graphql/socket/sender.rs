//! Sends a socket's messages no faster than its client reads them.

use actix_web::web::Bytes;
use actix_ws::{Item, Session};
use tokio::{sync::watch, time::timeout};

use crate::api::limits;

pub enum SendError {
    Closed,
    /// The client took nothing off the socket in time.
    TooSlow,
}

/// Gives actix-ws one small frame at a time. Left alone, it would queue dozens of messages of any size.
pub struct PacedSender {
    pub session: Session,
    /// Changes whenever the connection has taken a frame.
    pub taken: watch::Receiver<()>,
}

impl PacedSender {
    pub async fn send(&mut self, text: String) -> Result<(), SendError> {
        timeout(limits::READING_TIME, self.send_in_frames(text)).await.map_err(|_| SendError::TooSlow)?
    }

    pub async fn ping(&mut self) -> Result<(), SendError> {
        self.frame(async |session| session.ping(b"").await).await
    }

    async fn send_in_frames(&mut self, text: String) -> Result<(), SendError> {
        if text.len() <= limits::CHUNK_BYTES {
            return self.frame(async |session| session.text(text).await).await;
        }
        let last = text.len().div_ceil(limits::CHUNK_BYTES) - 1;
        for (index, chunk) in text.as_bytes().chunks(limits::CHUNK_BYTES).enumerate() {
            let chunk = Bytes::copy_from_slice(chunk);
            let item = match index {
                0 => Item::FirstText(chunk),
                _ if index < last => Item::Continue(chunk),
                _ => Item::Last(chunk),
            };
            self.frame(async |session| session.continuation(item).await).await?;
        }
        Ok(())
    }

    async fn frame(
        &mut self,
        queue: impl AsyncFnOnce(&mut Session) -> Result<(), actix_ws::Closed>,
    ) -> Result<(), SendError> {
        let send = async {
            queue(&mut self.session).await.map_err(|_| SendError::Closed)?;
            self.taken.mark_unchanged();
            self.taken.changed().await.map_err(|_| SendError::Closed)
        };
        timeout(limits::SLOW_READER, send).await.map_err(|_| SendError::TooSlow)?
    }
}
