//! Sends answers at their reader's pace, and lets go of one whose reader stalls. actix has no limit on that.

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

/// An answer, or a slice of one, that counts against the budget.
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

/// A stream that is cut short ends in an error, which closes the connection, so no reader takes it for whole.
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
                    // A copy, since a part of the slice would keep all of it in memory.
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

/// A body that calls a function whenever the connection takes some of it, and drops that function with it.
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
