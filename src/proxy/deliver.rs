//! Sends an edited request, and sends it once more without its pending edits if the provider refuses it as invalid.

use std::pin::pin;
use std::time::Duration;

use trommel_actors::planner::Pending;
use trommel_core::conversation::Failure;

use super::edit::Editable;
use super::exchange::Exchange;
use super::refusal::Refusal;
use super::relay::{Answer, Call, Outgoing};
use crate::wire::Format;

/// A provider checks a request before its model starts. After this long, the memory is worth more than a second try.
const REFUSAL_WINDOW: Duration = Duration::from_secs(60);

pub async fn deliver(
    call: &Call<'_>,
    editable: Editable,
    first: Outgoing,
    pending: Pending,
    exchange: &mut Exchange,
) -> Result<Answer, Refusal> {
    let format = editable.format;
    let mut sending = pin!(try_once(call, first.clone(), format));
    let (answer, failure) = match tokio::time::timeout(REFUSAL_WINDOW, &mut sending).await {
        Ok(Ok((refusal, Some(Failure::Invalid)))) => {
            let (planned, withdrawal) = call.thread.planner.plan_without(&editable.request, &pending).await;
            let second = editable.splice(planned, call, exchange);
            if second.body.concat() == first.body.concat() {
                return Ok(refusal);
            }
            drop((refusal, first, editable));
            let (answer, failure) = try_once(call, second, format).await?;
            if failure.is_none() {
                pending.withdraw(withdrawal).await;
            }
            return Ok(answer);
        }
        Ok(sent) => sent?,
        Err(_) => {
            drop((first, editable));
            sending.await?
        }
    };
    if failure.is_none() {
        pending.confirm().await;
    }
    Ok(answer)
}

async fn try_once(call: &Call<'_>, outgoing: Outgoing, format: Format) -> Result<(Answer, Option<Failure>), Refusal> {
    let mut answer = call.send(outgoing).await?;
    let failure = answer.failure(format).await;
    Ok((answer, failure))
}
