//! Sends a response as fast as the client reads it, and drops it if the client stalls. actix has no timeout for that.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll},
};

use actix_web::body::{BodySize, BoxBody, MessageBody, SizedStream};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokio::{sync::mpsc, time::timeout};

use super::{Budget, MemoryPermit};
use crate::api::{ApiError, limits};

/// A response, or a slice of one, that counts against the memory budget.
pub struct ResponseBody {
    pub bytes: Bytes,
    pub _permit: MemoryPermit,
}

impl ResponseBody {
    pub fn new(budget: &Budget, bytes: impl Into<Bytes>) -> Result<Self, ApiError> {
        let bytes = bytes.into();
        Ok(Self { _permit: budget.reserve(bytes.len())?, bytes })
    }

    pub fn into_body(self) -> BoxBody {
        match self.bytes.len() {
            ..=limits::CHUNK_BYTES => BoxBody::new(self.bytes),
            length => BoxBody::new(SizedStream::new(length as u64, paced(stream::iter([Ok(self)])))),
        }
    }
}

/// Streams `slices` to the client. If the stream is cut short it ends in an error, which closes the connection, so the
/// client cannot mistake it for a complete response.
pub fn paced(
    slices: impl Stream<Item = Result<ResponseBody, ApiError>> + 'static,
) -> impl Stream<Item = Result<Bytes, ApiError>> {
    let (chunks, reader) = mpsc::channel::<Option<Bytes>>(1);
    actix_web::rt::spawn(async move {
        let send = async |chunk| timeout(limits::SLOW_READER, chunks.send(chunk)).await.ok()?.ok();
        let pump = async {
            let mut slices = pin!(slices);
            while let Some(slice) = slices.next().await {
                let slice = slice.ok()?;
                let send_all = async {
                    // Copy the chunk, because a view into the slice would keep the whole slice in memory.
                    for chunk in slice.bytes.chunks(limits::CHUNK_BYTES) {
                        send(Some(Bytes::copy_from_slice(chunk))).await?;
                    }
                    Some(())
                };
                timeout(limits::READING_TIME, send_all).await.ok()??;
            }
            send(None).await
        };
        tokio::select! {
            _ = pump => {}
            () = chunks.closed() => {}
        }
    });
    stream::try_unfold(reader, async |mut reader| {
        let chunk = reader.recv().await.ok_or_else(|| ApiError::Refused("the answer was cut short".into()))?;
        Ok(chunk.map(|chunk| (chunk, reader)))
    })
}

/// A body that calls a function whenever the connection takes a chunk. The function is dropped with the body.
pub struct Observed<F>(pub BoxBody, pub F);

impl<F: FnMut() + Unpin> MessageBody for Observed<F> {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.0.size()
    }

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Self::Error>>> {
        let Self(body, taken) = self.get_mut();
        let next = Pin::new(body).poll_next(cx);
        if next.is_ready() {
            taken();
        }
        next
    }
}
